#!/bin/sh
# Usage: capture.sh PORT DIR
# Saves in DIR what Debezium makes of a few changes. It needs Java 25, Maven, and a throwaway PostgreSQL on 127.0.0.1:PORT
# that has wal_level=logical and trusts the user postgres. It drops and creates the database "shop" there.
set -eu
port=$1 out=$2 here=$(dirname "$0") lib=$(mktemp -d)
trap 'rm -r "$lib"' EXIT
mvn -q -B -f "$here/pom.xml" dependency:copy-dependencies -DoutputDirectory="$lib"

capture() {
	name=$1
	shift
	java -Dfile.encoding=UTF-8 -Dorg.slf4j.simpleLogger.defaultLogLevel=error -cp "$lib/*" "$here/Capture.java" "$port" "$out/$name.jsonl" "$@"
}
flatten="transforms=flatten transforms.flatten.type=io.debezium.transforms.ExtractNewRecordState
	transforms.flatten.delete.tombstone.handling.mode=tombstone"

capture envelope converter.schemas.enable=true
capture plain converter.schemas.enable=false
capture flat-envelope converter.schemas.enable=true $flatten
capture flat-plain converter.schemas.enable=false $flatten
