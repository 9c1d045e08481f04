#!/bin/sh
# Builds the plugins that plugin_config lists, and installs them in the plugin folder.
# shellcheck disable=SC2046,SC2086 # lists of plugin names
set -eu
root=$(dirname "$(dirname "$(readlink -f "$0")")")
# shellcheck source=bin/build.sh
. "$root/bin/build.sh"

prune=false
for argument; do
    case $argument in
    --prune) prune=true ;;
    -h | --help)
        cat <<HELP
Usage: sh bin/install-plugin.sh [--prune]

Builds the plugins listed in $plugin_config
and installs them in $FRAZIL_PLUGIN_DIR

  --prune  Also remove the installed plugins that are not listed
HELP
        exit
        ;;
    [0-9]* | v[0-9]*)
        fail 2 "cannot install version $argument: plugins are built from this checkout, not downloaded" \
            "leave the version out; for another release of Frazil, check out its tag"
        ;;
    *) fail 2 "unknown argument '$argument'" "the only option is --prune; list the plugins in $plugin_config" ;;
    esac
done

listed=$(listed_plugins)
buildable=$(buildable_plugins)
installed=$(installed_plugins)

unknown=$(not_among "$installed" $(not_among "$buildable" $listed) | paste -s -d ' ' -)
[ -z "$unknown" ] || fail 1 "$plugin_config lists plugins that Frazil does not have: $unknown" \
    "remove those lines, or add such a library with 'bin/frazil plugins install FILE'. Frazil has: $(
        echo "$buildable" | paste -s -d ' ' -
    )"
[ -n "$listed" ] || $prune || fail 1 "$plugin_config lists no plugin" "add one a line, such as connector-kafka"

if $prune; then
    unlisted=$(not_among "$listed" $installed)
    build_and_install $(among "$buildable" $listed)
    [ -z "$unlisted" ] || "$runner" plugins remove $unlisted
else
    build_and_install $(among "$buildable" $listed $installed)
fi
