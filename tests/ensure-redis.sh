#!/usr/bin/env bash
# Makes sure that a Redis or Valkey server is on PATH, through the system's package manager.
set -euo pipefail

has() { command -v "$1" >/dev/null; }
has_server() { has "${REDIS_SERVER:-redis-server}" || { [ -z "${REDIS_SERVER:-}" ] && has valkey-server; }; }
as_root() { if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi; }

has_server && exit 0
if [ -n "${REDIS_SERVER:-}" ]; then
  echo "REDIS_SERVER is $REDIS_SERVER, which cannot be run." >&2
  exit 1
fi

echo "Neither redis-server nor valkey-server is on PATH. Installing one with the system's package manager."
if has apt-get; then
  as_root apt-get update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends redis-server
elif has dnf; then
  as_root dnf install -y valkey || as_root dnf install -y redis
elif has pacman; then
  as_root pacman -S --noconfirm valkey
elif has apk; then
  as_root apk add redis
elif has zypper; then
  as_root zypper --non-interactive install redis
elif has brew; then
  brew install redis
fi

if ! has_server; then
  echo "Could not install one. Install Redis 6.2 or later, or Valkey, and run this again." >&2
  exit 1
fi
