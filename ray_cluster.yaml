# A head, and CPU and GPU workers that scale from zero, on AWS. From the repository's root:
#   ray up ray_cluster.yaml
#   ray exec ray_cluster.yaml 'RAY_AUTH_MODE=token serve deploy /opt/passerby/deploy/serve.yaml'
# First push the image from deploy/Dockerfile and name it below, run `ray get-auth-token --generate`,
# and add a command to initialization_commands that mounts your shared footage on /mnt/footage.
cluster_name: passerby
max_workers: 14
idle_timeout_minutes: 5

provider:
  type: aws
  region: eu-central-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: passerby
  container_name: passerby
  run_options: ["--volume /mnt/footage:/data/footage"]
  head_run_options: ["--volume /mnt/store:/data/store"]

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

initialization_commands:
  - sudo install -d -o 1000 -m 700 /mnt/store
setup_commands: []

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 4}
    node_config:
      InstanceType: m6i.xlarge
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
  cpu:
    min_workers: 0
    max_workers: 10
    resources: {CPU: 8}
    node_config: {InstanceType: c6i.2xlarge, BlockDeviceMappings: *disk}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16, GPU: 1}
    node_config: {InstanceType: g5.4xlarge, BlockDeviceMappings: *disk}

head_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
