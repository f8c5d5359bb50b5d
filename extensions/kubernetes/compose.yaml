# A gateway in a container, with its sandboxes beside it on the same engine. See docs/deploy.md.
name: kernelgateway
services:
  gateway:
    image: ${GATEWAY_IMAGE:-kernelgateway}
    environment:
      KERNELGATEWAY_TOKEN: ${KERNELGATEWAY_TOKEN:?set it to a long random secret}
      KERNELGATEWAY_BACKEND: docker
      KERNELGATEWAY_ALLOWED_HOSTS: gateway
      KERNELGATEWAY_PROFILES__DEFAULT__IMAGE: ${SANDBOX_IMAGE:-kernelgateway-sandbox}
    ports:
      - 127.0.0.1:8888:8888
    volumes:
      - data:/data
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    group_add:
      - ${DOCKER_GID:?set it to the number of the group that owns the engine's socket}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    restart: unless-stopped
    # Longer than shutdown_seconds, so that running cells finish.
    stop_grace_period: 90s
    healthcheck:
      test:
        - CMD
        - python3
        - -c
        - import urllib.request as web; web.urlopen("http://127.0.0.1:8888/healthz")
      interval: 5s
      start_period: 2m
volumes:
  data:
