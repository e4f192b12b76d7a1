# shellcheck shell=bash
# Shared by the launch scripts. Sourcing it takes a leading --dry-run off their arguments.
set -euo pipefail

dry_run=
if [[ ${1-} == --dry-run ]]; then
    dry_run=1
    shift
fi

# The arguments as one line that a shell reads back unchanged.
quoted() {
    local line
    printf -v line '%q ' "$@"
    printf '%s\n' "${line% }"
}

run() {
    if [[ $dry_run ]]; then quoted "$@"; else "$@"; fi
}

# Prints the calling script's opening comment.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" | grep -v '^shellcheck' >&2
    exit 2
}
