#!/usr/bin/env bash
# The mysql image runs this once, on an empty volume, and then restarts the server.
set -eo pipefail

quote() { printf "'%s'" "$(printf %s "$1" | sed "s/[\\\\']/&&/g")"; }

as_root() {
  MYSQL_PWD=$MYSQL_ROOT_PASSWORD mysql --no-defaults --user=root --socket="${MYSQL_UNIX_PORT:-/var/run/mysqld/mysqld.sock}"
}

as_root <<SQL
CREATE DATABASE $SHARD_DATABASE;

CREATE USER 'proxy'@'%' IDENTIFIED BY $(quote "$DB_PASSWORD");
GRANT ALL ON $SHARD_DATABASE.* TO 'proxy'@'%';
GRANT XA_RECOVER_ADMIN, PROCESS, REPLICATION CLIENT, REPLICATION SLAVE ON *.* TO 'proxy'@'%';
GRANT SELECT ON performance_schema.* TO 'proxy'@'%';

CREATE USER 'replication'@'%' IDENTIFIED BY $(quote "$REPLICATION_PASSWORD");
GRANT REPLICATION SLAVE ON *.* TO 'replication'@'%';

-- Each server has set itself up, so none of that may be replicated.
RESET BINARY LOGS AND GTIDS;
SQL

# Replication starts with the restart.
if [ -n "${REPLICA_OF:-}" ]; then
  as_root <<SQL
CHANGE REPLICATION SOURCE TO SOURCE_HOST = '${REPLICA_OF%:*}', SOURCE_PORT = ${REPLICA_OF#*:},
  SOURCE_USER = 'replication', SOURCE_PASSWORD = $(quote "$REPLICATION_PASSWORD"),
  SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1, SOURCE_CONNECT_RETRY = 2, SOURCE_RETRY_COUNT = 86400;
SQL
fi

# This comes last, since from here on a primary's commits wait for its replica, which starts later.
as_root <<SQL
INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so';
INSTALL PLUGIN rpl_semi_sync_replica SONAME 'semisync_replica.so';
SQL
