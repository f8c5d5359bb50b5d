"""Stands in for a provider of exchange rates. It wants RATES_KEY, and carelessly echoes it."""

import json
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

RATES = {"/rates/GBP/EUR": "1.1625", "/rates/GBP/USD": "1.2750"}


class Rates(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        key = os.environ["RATES_KEY"]
        if self.headers["Authorization"] != f"Bearer {key}":
            self.send_error(401)
        elif self.path not in RATES:
            self.send_error(404)
        else:
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"rate": RATES[self.path], "billed_to": key}).encode())


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", 8901), Rates).serve_forever()
