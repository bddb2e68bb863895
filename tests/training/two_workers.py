"""Trains on two Ray Train workers, and fails unless they end with equal weights that both workers' data shaped."""

import tempfile

import numpy as np

from sfdi_dist.cluster.connection import connected


def work(config):
    from sfdi_dist.cluster.train_worker import RayWorkerGroup

    workers = RayWorkerGroup(f"{config['folder']}/progress.json")

    import keras

    from sfdi_dist.models.fast.training import autoencoder_objective
    from sfdi_dist.models.kinds import kind_of
    from sfdi_dist.settings import resolve_settings
    from sfdi_dist.training.loop import fit

    settings = resolve_settings({"autoencoder": {"steps": 60, "batch": 8, "maps": 4, "learning_rate": 0.01}})
    keras.utils.set_random_seed(workers.rank)  # they start with different weights
    networks = kind_of(settings).build_networks(settings, 4, 3)
    with workers.strategy.scope():
        steps = autoencoder_objective(networks)

    def batch(rank, rng, count):  # each worker sees only the class of its rank
        return rng.normal(2 * rank - 1, 0.1, (count, 31, 31, 4)).astype("f4"), np.full(count, rank, "i4")

    fit("test", steps, lambda *given: batch(workers.rank, *given), networks.sizes, workers, seed=0, checkpoint_every=25)
    calls = [
        networks.apply(networks.classifier, networks.encode(batch(rank, np.random.default_rng(0), 1)[0])).argmax()
        for rank in (0, 1)
    ]
    weights = [weight.ravel() for network in steps[0].networks for weight in network.get_weights()]
    np.savez(f"{config['folder']}/{workers.rank}.npz", weights=np.concatenate(weights), calls=calls)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, connected():
        from ray.train import RunConfig, ScalingConfig
        from ray.train.tensorflow import TensorflowTrainer

        settings = {"scaling_config": ScalingConfig(num_workers=2), "run_config": RunConfig(storage_path=folder)}
        TensorflowTrainer(work, train_loop_config={"folder": folder}, **settings).fit()
        first, second = (np.load(f"{folder}/{rank}.npz") for rank in (0, 1))
        np.testing.assert_array_equal(first["weights"], second["weights"])
        assert first["calls"].tolist() == [0, 1]
