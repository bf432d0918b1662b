#!/usr/bin/env bash
# Makes sure that Redis or Valkey, and PostgreSQL, are installed, through the system's package manager.
set -euo pipefail

has() { command -v "$1" >/dev/null; }
as_root() { if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi; }
fail() { echo "$1" >&2 && exit 1; }

has_redis() { has redis-server || has valkey-server; }
has_postgres() { has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; }

# The arguments are the packages for apt, dnf, pacman, apk, zypper and brew.
install() {
  if has apt-get; then
    as_root apt-get update
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $1
  elif has dnf; then as_root dnf install -y $2
  elif has pacman; then as_root pacman -S --noconfirm $3
  elif has apk; then as_root apk add $4
  elif has zypper; then as_root zypper --non-interactive install $5
  elif has brew; then brew install $6
  fi
}

if [ -n "${REDIS_SERVER:-}" ]; then
  has "$REDIS_SERVER" || fail "REDIS_SERVER is $REDIS_SERVER, which cannot be run."
elif ! has_redis; then
  echo "Neither redis-server nor valkey-server is on PATH. Installing one with the system's package manager."
  install redis-server valkey valkey redis redis redis || install redis-server redis redis redis redis redis
  has_redis || fail "Could not install one. Install Redis 6.2 or later, or Valkey, and run this again."
fi

if [ -n "${POSTGRES_BIN:-}" ]; then
  has "$POSTGRES_BIN/initdb" || fail "POSTGRES_BIN is $POSTGRES_BIN, which has no initdb."
elif ! has_postgres; then
  echo "PostgreSQL's server is not installed. Installing it with the system's package manager."
  install postgresql 'postgresql-server postgresql-contrib' postgresql 'postgresql postgresql-contrib' \
    'postgresql-server postgresql-contrib' postgresql
  has_postgres || fail "Could not find initdb. Install PostgreSQL 14 or later, and name its programs' folder in POSTGRES_BIN."
fi
