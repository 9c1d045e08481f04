#!/bin/sh
# Installs the plugins that plugin_config lists. It is the same in a checkout and in a package.
set -eu
root=$(dirname "$(dirname "$(readlink -f "$0")")")
# shellcheck source=bin/common.sh
. "$root/bin/common.sh"

for argument; do
    case $argument in
    --prune) ;;
    -h | --help)
        cat <<'HELP'
Usage: sh bin/install-plugin.sh [--prune]

Installs the plugins listed in config/plugin_config, or else in plugin_config.
`bin/frazil plugins install --help` shows how to install one that is not listed.

  --prune  Also remove the installed plugins that are not listed
HELP
        exit
        ;;
    [0-9]* | v[0-9]*)
        fail 2 "cannot install version $argument: Frazil's plugins have the version of this checkout or package" \
            "leave the version out"
        ;;
    *) fail 2 "unknown argument '$argument'" "the only option is --prune; list the plugins in config/plugin_config" ;;
    esac
done
exec "$root/bin/frazil" plugins install "$@"
