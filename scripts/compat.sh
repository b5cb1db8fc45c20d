#!/bin/sh
# Installs Apache Kafka, Debezium, Flink, confluent-kafka and kafkajs into .tools/compat, and
# runs the compatibility tests. What can't be had fails its tests.
#
# Usage: scripts/compat.sh [flags of go test]
#
# To try a client of your own instead, and install nothing for it:
#   EBB_COMPAT_PYTHON       a Python that can import confluent_kafka
#   EBB_COMPAT_MODULES      a node_modules directory that holds kafkajs
#   EBB_COMPAT_JARS         a directory of Kafka's broker, client, tools, Streams and
#                           Connect, such as libs in a Kafka release
#   EBB_COMPAT_MIRRORMAKER  a directory of MirrorMaker 2, such as that libs
#   EBB_COMPAT_PLUGINS      a directory of the jars of connect-file and of Debezium's
#                           PostgreSQL connector
#   EBB_COMPAT_FLINK        a directory of the jars of Flink and its Kafka connector
set -eu

confluent_version=2.14.0
kafkajs_version=2.2.4

cd "$(dirname "$0")/.."
home=$PWD/.tools/compat
mkdir -p "$home"
PATH=$PATH:$home/nodejs/bin:$home/openjdk/bin:$home/maven/bin

# from_conda DIR [FLAG] PACKAGE
from_conda() {
	command -v micromamba >/dev/null || {
		echo "micromamba is not on PATH" >&2
		return 1
	}
	micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

# install NAME[-VERSION] fills $home/NAME with get_NAME, unless that was done to the end before.
install() {
	name=${1%%-*}
	[ ! -e "$home/$name/.installed-$1" ] || return 0
	echo "installing $1" >&2
	rm -rf "${home:?}/$name"
	"get_$name" "$home/$name" && touch "$home/$name/.installed-$1"
}

get_confluent() { from_conda "$1" "python-confluent-kafka=$confluent_version"; }
get_nodejs() { from_conda "$1" nodejs; }
get_openjdk() { from_conda "$1" 'openjdk>=17'; }

# kafkajs has no dependencies, so its version pins all that is installed.
get_kafkajs() {
	npm install --prefix "$1" --no-save --ignore-scripts --no-audit --no-fund --loglevel error "kafkajs@$kafkajs_version"
}

get_maven() { from_conda "$1" maven; }

# from_maven DIR POM
from_maven() {
	{ command -v mvn >/dev/null || (install maven); } &&
		mvn --batch-mode --quiet --file "test/compat/$2" dependency:copy-dependencies -DoutputDirectory="$1"
}

get_jars() { from_maven "$1" pom.xml; }
get_mirrormaker() { from_maven "$1" pom-mirrormaker.xml; }
get_flink() { from_maven "$1" pom-flink.xml; }
get_plugins() { from_maven "$1" pom-plugins.xml; }

version_of() { cksum <"test/compat/$1" | cut -d ' ' -f 1; }

missing() { printf '\n*** MISSING: %s. Its tests will fail.\n*** To get it, %s.\n\n' "$1" "$2" >&2; }

scripts/tools.sh postgres s3 kcat

npm --version >/dev/null 2>&1 || install nodejs || missing Node.js "put node and npm on PATH"
javac -version >/dev/null 2>&1 || install openjdk || missing "a JDK" "put java and javac, 17 or later, on PATH"

[ -n "${EBB_COMPAT_PYTHON:-}" ] || install "confluent-$confluent_version" ||
	missing confluent-kafka "install micromamba, or set EBB_COMPAT_PYTHON to a Python that has it"
[ -n "${EBB_COMPAT_MODULES:-}" ] || install "kafkajs-$kafkajs_version" ||
	missing kafkajs "mend what stops npm, or set EBB_COMPAT_MODULES to a node_modules that has it"
[ -n "${EBB_COMPAT_JARS:-}" ] || install "jars-$(version_of pom.xml)" ||
	missing "Apache Kafka" "put mvn on PATH, or set EBB_COMPAT_JARS to the libs directory of a Kafka release"
[ -n "${EBB_COMPAT_MIRRORMAKER:-}" ] || install "mirrormaker-$(version_of pom-mirrormaker.xml)" ||
	missing "MirrorMaker 2" "put mvn on PATH, or set EBB_COMPAT_MIRRORMAKER to the libs directory of a Kafka release"
[ -n "${EBB_COMPAT_PLUGINS:-}" ] || install "plugins-$(version_of pom-plugins.xml)" ||
	missing "Connect's plugins" "put mvn on PATH, or set EBB_COMPAT_PLUGINS to a directory of their jars"
[ -n "${EBB_COMPAT_FLINK:-}" ] || install "flink-$(version_of pom-flink.xml)" ||
	missing Flink "put mvn on PATH, or set EBB_COMPAT_FLINK to a directory of its jars"

export EBB_COMPAT_PYTHON="${EBB_COMPAT_PYTHON:-$home/confluent/bin/python}"
export EBB_COMPAT_MODULES="${EBB_COMPAT_MODULES:-$home/kafkajs/node_modules}"
export EBB_COMPAT_JARS="${EBB_COMPAT_JARS:-$home/jars}"
export EBB_COMPAT_MIRRORMAKER="${EBB_COMPAT_MIRRORMAKER:-$home/mirrormaker}"
export EBB_COMPAT_PLUGINS="${EBB_COMPAT_PLUGINS:-$home/plugins}"
export EBB_COMPAT_FLINK="${EBB_COMPAT_FLINK:-$home/flink}"

# With CI=true a missing program fails a test that would otherwise be skipped.
CI=true EBB_COMPAT=true exec go test -count=1 -timeout=60m -p 1 -v -run '^TestCompat' ./test/compat ./test/differential "$@"
