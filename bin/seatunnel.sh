#!/bin/sh
# Runs a job with SeaTunnel's flags, by translating them for bin/frazil.
set -eu
root=$(dirname "$(dirname "$(readlink -f "$0")")")
# shellcheck source=bin/common.sh
. "$root/bin/common.sh"

usage() {
    cat <<'HELP'
Usage: bin/seatunnel.sh --config FILE [-m local] [OPTIONS]

  -c, --config FILE             The job file
  -i, --variable NAME=VALUE     Fills ${NAME} in it; may be repeated
  -n, --name NAME               Replaces job.name
  -m, --master local            The only mode; also spelled -e and --deploy-mode
      --check                   Checks the job and moves no data
  -d, --dry-run static|connect  The same; connect also tries the broker, catalog and storage
      --reset, --adopt-positions, --start-apart
                                As in `bin/frazil run --help`
HELP
}

command=run has_config=false
# Each round takes a flag from the front of the arguments, and adds its translation at their end.
left=$#
while [ "$left" -gt 0 ]; do
    flag=$1
    shift
    left=$((left - 1))
    case $flag in
    --*=* | -?=*) value=${flag#*=} flag=${flag%%=*} ;;
    -c | --config | -i | --variable | -n | --name | -m | --master | -e | --deploy-mode | -d | --dry-run)
        [ "$left" -gt 0 ] || fail 2 "$flag needs a value"
        value=$1
        shift
        left=$((left - 1))
        ;;
    *) value= ;;
    esac

    case $flag in
    -c | --config)
        has_config=true
        set -- "$@" "--config=$value"
        ;;
    -i | --variable) set -- "$@" "--variable=$value" ;;
    -n | --name) set -- "$@" "--name=$value" ;;
    --reset | --adopt-positions | --start-apart) set -- "$@" "$flag${value:+=$value}" ;;
    --check) command=check ;;
    -m | --master | -e | --deploy-mode)
        [ "$(printf %s "$value" | tr '[:upper:]' '[:lower:]')" = local ] ||
            fail 2 "$flag $value: Frazil has no cluster to submit a job to" "use $flag local, which runs the job here"
        ;;
    -d | --dry-run)
        command=check
        case $value in
        static) ;;
        connect) set -- "$@" --connect ;;
        *) fail 2 "$flag takes static or connect, not '$value'" "to see sample rows, run the job with a Console sink" ;;
        esac
        ;;
    -r | --restore | --restore-with-checkpoint)
        fail 2 "$flag is not needed: a job always resumes from the positions stored in its table" "leave it out"
        ;;
    -s | --savepoint | -can | --cancel-job | -f | --force-cancel)
        fail 2 "$flag addresses a SeaTunnel cluster, and Frazil runs each job in a process of its own" \
            "stop that process with Ctrl-C or SIGTERM: it commits what it has read, and its next run resumes there"
        ;;
    --async | -cj | --close-job | -cn | --cluster | --set-job-id | -l | --list | -j | --job-id | --metrics | \
        --get_running_job_metrics)
        fail 2 "$flag addresses a SeaTunnel cluster, and Frazil runs each job in a process of its own" "leave it out"
        ;;
    --encrypt | --decrypt)
        fail 2 "$flag is not supported" "keep secrets out of the file with \${NAME} and an environment variable"
        ;;
    -h | --help)
        usage
        exit
        ;;
    *) fail 2 "unknown argument '$flag'" "see bin/seatunnel.sh --help" ;;
    esac
done

$has_config || fail 2 "no job file was given" "bin/seatunnel.sh --config FILE -m local"
exec "$root/bin/frazil" "$command" "$@"
