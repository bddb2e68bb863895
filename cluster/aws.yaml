# Ray's cluster launcher on AWS: `ray up cluster/aws.yaml`. Replace every value in capitals first; docs/cluster.md says with what.
cluster_name: sfdi
auth_mode: token
max_workers: 24
idle_timeout_minutes: 3

provider:
  type: aws
  region: us-east-1
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/sfdi-dist:0.1.0-gpu
  container_name: sfdi
  pull_before_run: true
  # On a GPU node the launcher adds only --runtime=nvidia, which gives a container no GPU without these.
  run_options:
    - --env=NVIDIA_VISIBLE_DEVICES=all
    - --env=NVIDIA_DRIVER_CAPABILITIES=compute,utility

initialization_commands:
  - aws ecr get-login-password --region us-east-1 | docker login --username AWS --password-stdin REGISTRY

head_node_type: head
available_node_types:
  head:  # never a spot instance, since the cluster ends with it
    resources: {CPU: 0}  # it takes no work
    node_config:
      InstanceType: m6i.xlarge
      ImageId: AMI
      # Without a group of ours the launcher makes one that opens SSH to the world.
      SecurityGroupIds: [SECURITY_GROUP]
      SubnetIds: [PRIVATE_SUBNET]
      IamInstanceProfile: {Arn: HEAD_PROFILE}
      MetadataOptions: {HttpTokens: required, HttpPutResponseHopLimit: 2}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 120, VolumeType: gp3, Encrypted: true}}
  cpu:
    min_workers: 0
    max_workers: 20
    resources: {CPU: 8}
    node_config: &worker
      InstanceType: m6i.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: AMI
      SecurityGroupIds: [SECURITY_GROUP]
      SubnetIds: [PRIVATE_SUBNET]
      IamInstanceProfile: {Arn: WORKER_PROFILE}
      MetadataOptions: {HttpTokens: required, HttpPutResponseHopLimit: 2}
      BlockDeviceMappings: *disk
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *worker
      InstanceType: g6.2xlarge

# Empty, since the launcher's own would install a nightly Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
