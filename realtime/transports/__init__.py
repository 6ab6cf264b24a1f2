"""The server's sockets: HTTP, WebSocket, OSC input and VMC output."""
