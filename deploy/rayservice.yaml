# KubeRay. Before applying it, push the image from deploy/Dockerfile and put its name here, and create:
#   the claims passerby-store (ReadWriteOnce block storage: not NFS, EFS, Azure Files or CephFS)
#   and passerby-footage (ReadWriteMany),
#   the TLS secret passerby-tls, and the secret passerby-ray with a random "token".
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: passerby
spec:
  # A store has one owner, so a second cluster must not start beside the first.
  upgradeStrategy:
    type: None
  serveConfigV2: |
    # KubeRay checks the health of an HTTP proxy. This one has no route.
    proxy_location: HeadOnly
    applications:
      - name: passerby
        import_path: passerby.services.gateway.application:from_arguments
        route_prefix: null
        args:
          store: /data/store/store
          # Milvus Lite on the head. To use a Milvus server, add milvus_uri.
          vector_index: milvus
          serve:
            roots: [/data/footage]
            uploads: /data/footage
            metrics_port: 9464
            perception: {min_replicas: 0, max_replicas: 16, cpus: 4}
            examples: {min_replicas: 1, max_replicas: 2, cpus: 1}
            embedding: {min_replicas: 1, max_replicas: 8, cpus: 2}
  rayClusterConfig:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions:
      env: &environment
        - {name: RAY_AUTH_MODE, value: token}
        - name: RAY_AUTH_TOKEN
          valueFrom:
            secretKeyRef: {name: passerby-ray, key: token}
    headGroupSpec:
      rayStartParams: {}
      template:
        metadata:
          labels: {app: passerby-head}
        spec:
          securityContext: {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
          containers:
            - name: ray
              image: passerby
              env: *environment
              resources:
                limits: {cpu: 4, memory: 12Gi}
              volumeMounts:
                - {name: store, mountPath: /data/store}
                - &footage-mount {name: footage, mountPath: /data/footage}
            - name: proxy
              image: passerby
              command: [nginx, -e, stderr, -c, /opt/passerby/deploy/nginx.conf]
              ports:
                - {name: grpc-tls, containerPort: 9443}
              volumeMounts:
                - {name: tls, mountPath: /etc/passerby/tls, readOnly: true}
          volumes:
            - {name: store, persistentVolumeClaim: {claimName: passerby-store}}
            - &footage {name: footage, persistentVolumeClaim: {claimName: passerby-footage}}
            - {name: tls, secret: {secretName: passerby-tls}}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 10
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray
                image: passerby
                env: *environment
                resources:
                  limits: {cpu: 8, memory: 12Gi}
                volumeMounts: [*footage-mount]
            volumes: [*footage]
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray
                image: passerby
                env: *environment
                resources:
                  limits: {cpu: 16, memory: 32Gi, nvidia.com/gpu: 1}
                volumeMounts: [*footage-mount]
            volumes: [*footage]
---
# This Service exposes only the TLS proxy, and no port of Ray.
apiVersion: v1
kind: Service
metadata:
  name: passerby
spec:
  selector: {app: passerby-head}
  ports:
    - {name: grpc-tls, port: 9443}
