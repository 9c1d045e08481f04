#!/bin/sh
# Writes docs/reference/ from the options that the plugins and the job parser declare.
# shellcheck disable=SC2046 # lists of plugin names
set -eu
root=$(dirname "$(dirname "$(readlink -f "$0")")")
FRAZIL_PROFILE=${FRAZIL_PROFILE:-dev}
# shellcheck source=bin/build.sh
. "$root/bin/build.sh"

use_plugin_folder "$(mktemp -d)"
trap 'rm -rf "$FRAZIL_PLUGIN_DIR"' EXIT
(build_and_install $(buildable_plugins))
rm -rf "$root/docs/reference"
mkdir "$root/docs/reference"
for name in env $(buildable_plugins); do
    "$runner" plugins describe --markdown "$name" >"$root/docs/reference/$name.md"
done
