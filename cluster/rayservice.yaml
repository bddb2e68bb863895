# The HTTP service on KubeRay 1.6 or later. Replace REGISTRY and BUCKET, and make its token:
#   kubectl create secret generic sfdi-service --from-literal=token="$(openssl rand -hex 32)"
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: sfdi-service
spec:
  serveConfigV2: |
    applications:
      - name: sfdi
        route_prefix: /
        import_path: sfdi_dist.service.application:application
        args:
          model: s3://BUCKET/out/model
          roots: [s3://BUCKET/scans, s3://BUCKET/maps]
          most_replicas: 4
          gpus: true
  rayClusterConfig:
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
                - name: SFDI_TOKEN
                  valueFrom: {secretKeyRef: {name: sfdi-service, key: token}}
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
                env:
                  - name: SFDI_TOKEN
                    valueFrom: {secretKeyRef: {name: sfdi-service, key: token}}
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
                env:
                  - name: SFDI_TOKEN
                    valueFrom: {secretKeyRef: {name: sfdi-service, key: token}}
                resources:
                  requests: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
