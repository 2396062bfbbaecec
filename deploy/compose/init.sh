#!/bin/sh
# Makes an ordinary role that owns pgbench's tables.
set -e
psql -U postgres -v ON_ERROR_STOP=1 -c "CREATE ROLE app LOGIN REPLICATION PASSWORD 'trial'" -c "CREATE DATABASE app OWNER app"
pgbench -U app --initialize --scale=2 app
