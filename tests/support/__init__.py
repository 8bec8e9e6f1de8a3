"""What the tests share: a real server, sessions on it, and the parts that they need."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
