#!/usr/bin/env bash
# Installs what the Makefile needs, if it is missing: Debian's packages with apt-get,
# conda-forge's and Go's under ~/.cache/shardgate, and npm's beside the program that uses them.
#
# Usage: install.sh server|mysql|mysql-8.0|mysql-9|mariadb|load|clients|deploy|linters...
set -euo pipefail

cache=$HOME/.cache/shardgate
PATH=$PATH:/usr/sbin

has() { command -v "$1" >/dev/null; }

has_mysql() {
  [ -x "$cache/mysql-8.4/bin/mysqld" ] || { has mysqld && [[ $(mysqld --version) != *MariaDB* ]]; }
}

from_debian() {
  if ! has apt-get; then
    echo "Please install $* with your package manager; this script knows only apt-get." >&2
    exit 1
  fi
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
  echo "Installing $* with apt-get..."
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

conda_tool() { command -v micromamba || command -v mamba || command -v conda; }

from_conda() {
  local folder=$1 tool
  shift
  if ! tool=$(conda_tool); then
    echo "Please install micromamba, mamba or conda, which is needed to get $* from conda-forge." >&2
    exit 1
  fi
  echo "Installing $* into $cache/$folder..."
  "$tool" create -q -y -p "$cache/$folder" --override-channels -c conda-forge "$@" >/dev/null
}

install_clients() {
  local package missing=() node_project
  for package in php-cli php-mysql php-codesniffer libmariadb-java ruby ruby-activerecord ruby-mysql2 rubocop; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  has javac || missing+=(default-jdk-headless)
  has npm || missing+=(npm)
  has sysbench || missing+=(sysbench)
  [ ${#missing[@]} = 0 ] || from_debian "${missing[@]}"

  # MySQL 9's client library lacks mysql_native_password, which MariaDB's accounts use.
  [ -x "$cache/python-clients/bin/mypy" ] ||
    from_conda python-clients python=3.12 django=6.0 sqlalchemy=2.1 alembic=1.18 mysqlclient=2.2 mysql-libs=8 mypy=1.20 ruff=0.16

  node_project=$(dirname "$0")/../test/clients/sequelize
  [ "$node_project/node_modules/.package-lock.json" -nt "$node_project/package-lock.json" ] ||
    (cd "$node_project" && npm ci --ignore-scripts --loglevel error)
}

install() {
  case $1 in
  server)
    if has mariadbd || has_mysql; then
      return
    elif has apt-get; then
      install mariadb
    else
      install mysql
    fi
    ;;
  mysql) has_mysql || from_conda mysql-8.4 mysql-server=8.4 mysql-client=8.4 ;;
  mysql-8.0 | mysql-9) [ -x "$cache/$1/bin/mysqld" ] || from_conda "$1" "mysql-server=${1#mysql-}" ;;
  mariadb) { has mariadbd && has mariadb; } || from_debian mariadb-server mariadb-client ;;
  load) { has sysbench && has haproxy && [ -e /usr/lib/mysql/plugin/ha_spider.so ]; } || from_debian sysbench haproxy mariadb-plugin-spider ;;
  clients) install_clients ;;
  deploy)
    { has prometheus && has promtool; } || from_debian prometheus
    has chromium || from_debian chromium fonts-dejavu-core
    has systemd-analyze || from_debian systemd
    [ -x "$cache/docker-compose-5/bin/docker-compose" ] || from_conda docker-compose-5 docker-compose=5
    ;;
  linters)
    # From source, since it cannot read code for a newer Go than it was built with.
    [ -x "$cache/golangci-lint-2.15.0/golangci-lint" ] ||
      GOTOOLCHAIN=go1.27.3 GOBIN=$cache/golangci-lint-2.15.0 go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
    has shellcheck || from_debian shellcheck
    ;;
  *)
    echo "install.sh: unknown item $1" >&2
    exit 2
    ;;
  esac
}

for item in "$@"; do install "$item"; done
