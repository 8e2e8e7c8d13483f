# Two replicas behind Envoy, on 127.0.0.1:8001: docker compose -f deploy/compose.yaml up --build
name: lastword

x-container: &container
  build:
    context: ..
    dockerfile: deploy/docker/cpu.Dockerfile
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-replica: &replica
  <<: *container
  command:
    - serve
    - --model-repository=/models
    - --offline
    - --drain-delay-seconds=3 # Envoy checks health every second
    - --drain-seconds=25
  stop_grace_period: 38s # the two above, and 10 s to exit
  # A replica starts one spinning thread for each core that it may use, so two must not share cores.
  cpus: ${REPLICA_CPUS:-2}
  read_only: true
  tmpfs: [/tmp]
  volumes:
    - models:/models:ro
    - /var/tmp # a disk, for the weights that a load copies
  restart: unless-stopped
  depends_on:
    pull: { condition: service_completed_successfully }

services:
  pull:
    <<: *container
    entrypoint: [pull-once]
    command: ["${MODEL_NAME:-smollm2}", "${MODEL_SOURCE:-HuggingFaceTB/SmolLM2-360M-Instruct}"]
    environment:
      LASTWORD_MODEL_REPOSITORY: /models
      HF_TOKEN:
    init: true
    healthcheck: { disable: true }
    volumes: ["models:/models"]

  # Two services rather than one that is scaled, because Compose restarts all of a service at once.
  replica-1: *replica
  replica-2: *replica

  envoy:
    image: envoyproxy/envoy:distroless-v1.40.2
    command: [--config-path, /etc/envoy/envoy.yaml, --disable-hot-restart]
    ports: ["127.0.0.1:8001:8001"] # nothing here asks for a key, so other machines are kept out
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    read_only: true
    volumes: ["./envoy/envoy.yaml:/etc/envoy/envoy.yaml:ro"]
    restart: unless-stopped
    depends_on:
      replica-1: { condition: service_healthy }
      replica-2: { condition: service_healthy }

volumes:
  models:
