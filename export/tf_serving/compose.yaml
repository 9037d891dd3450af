# BUNDLE=$PWD/result docker compose -f export/tf_serving/compose.yaml up
# The bundle is mounted, so each new export is picked up without a restart.
services:
  googlenet:
    image: tensorflow/serving:2.20.0
    init: true
    restart: unless-stopped
    entrypoint:
      - tensorflow_model_server
      - --port=8500
      - --rest_api_port=8501
      - --enable_profiler=false
      - --model_config_file=/config/models.config
      - --monitoring_config_file=/config/monitoring.config
    ports:
      - 127.0.0.1:8500:8500
      - 127.0.0.1:8501:8501
    volumes:
      - type: bind
        source: ${BUNDLE:?Set BUNDLE to the absolute path of a bundle}/serving
        target: /models/googlenet
        read_only: true
      - type: bind
        source: ${BUNDLE}
        target: /config
        read_only: true
