# Open WebUI beside the gateway of compose.yaml. See docs/open-webui.md.
services:
  open-webui:
    image: ${OPEN_WEBUI_IMAGE:?set it to Open WebUI's image}
    environment:
      TERMINAL_SERVER_CONNECTIONS: >-
        [{"id": "kernelgateway", "name": "Python", "server_type": "orchestrator",
        "url": "http://gateway:8888/open-webui",
        "key": "${OPEN_WEBUI_TOKEN:?set it to a token of the gateway}",
        "config": {"chat_uploads": "filesystem", "working_directory_context": false,
        "contexts": {"chat": {"context_id": "chat_id"}},
        "access_grants": [{"principal_type": "user", "principal_id": "*", "permission": "read"}]}}]
    ports:
      - 127.0.0.1:3000:8080
    volumes:
      - open-webui:/app/backend/data
    depends_on:
      gateway:
        condition: service_healthy
    restart: unless-stopped
volumes:
  open-webui:
