# docker build -f export/tf_serving/Dockerfile -t googlenet BUNDLE
FROM tensorflow/serving:2.20.0
COPY serving /models/googlenet
COPY *.config /config/
USER 65534
EXPOSE 8500 8501
ENTRYPOINT ["tensorflow_model_server", "--port=8500", "--rest_api_port=8501", "--enable_profiler=false", "--model_config_file=/config/models.config", "--monitoring_config_file=/config/monitoring.config"]
