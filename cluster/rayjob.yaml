# The whole job on KubeRay 1.6 or later. Replace REGISTRY and BUCKET.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sfdi-run
spec:
  entrypoint: python /opt/sfdi/jobs/run.py s3://BUCKET/study/study.yaml --out s3://BUCKET/out
  backoffLimit: 2  # a second try does only what is missing
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 180}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}  # it takes no work
      template:
        spec:
          serviceAccountName: sfdi  # its role grants the bucket, so no key is in any file
          securityContext: {runAsNonRoot: true, runAsUser: 1000}
          nodeSelector: {karpenter.sh/capacity-type: on-demand}  # the cluster ends with its head
          containers:
            - name: head
              image: REGISTRY/sfdi-dist:0.1.0
              env:
                - name: SFDI_NODE_TYPES  # the worker groups below, which a job cannot otherwise see until they have pods
                  value: |
                    cpu: {resources: {CPU: 7, memory: 20000000000}, max_workers: 20}
                    gpu: {resources: {CPU: 7, GPU: 1, memory: 20000000000}, max_workers: 4}
              resources:
                requests: {cpu: "2", memory: 16Gi}
                limits: {cpu: "2", memory: 16Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 20
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: sfdi  # its role grants the bucket, so no key is in any file
            securityContext: {runAsNonRoot: true, runAsUser: 1000}
            nodeSelector: {karpenter.sh/capacity-type: spot}
            containers:
              - name: worker
                image: REGISTRY/sfdi-dist:0.1.0
                resources:
                  requests: {cpu: "7", memory: 28Gi}
                  limits: {cpu: "7", memory: 28Gi}
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: sfdi  # its role grants the bucket, so no key is in any file
            securityContext: {runAsNonRoot: true, runAsUser: 1000}
            nodeSelector: {karpenter.sh/capacity-type: spot}
            containers:
              - name: worker
                image: REGISTRY/sfdi-dist:0.1.0-gpu
                resources:
                  requests: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
