# shellcheck shell=bash
# Progress of a long command, on standard error: one line that is redrawn on a terminal, and
# otherwise a line every ten seconds.

# follow_output LABEL FILE: copies its input to the file, and shows how far ninja or apt has come.
follow_output() {
    local label=$1 start=$SECONDS shown=$SECONDS reached='' line='' piece status terminal=false
    [[ -t 2 && ${TERM-} != dumb ]] && terminal=true
    printf '%s\n' "$label" >&2
    while true; do
        status=0
        IFS= read -r -t 1 piece || status=$?
        line+=$piece # a wait can end in the middle of a line
        if ((status <= 128)); then
            if [[ $line =~ ^(dl|pm)status:.*:([0-9]+)[.,][0-9]+: ]]; then
                reached="${BASH_REMATCH[2]}% installed, "
                [[ $line == pm* ]] || reached="${BASH_REMATCH[2]}% fetched, "
            elif [[ $line =~ ^\[([0-9]+)/([0-9]+)\] ]]; then
                reached="${BASH_REMATCH[1]} of ${BASH_REMATCH[2]} steps, "
            else
                printf '%s\n' "$line"
            fi
            line=
            ((status == 0)) || break
        fi
        if $terminal; then
            printf '\r  %s%d s\033[K' "$reached" $((SECONDS - start)) >&2
        elif ((SECONDS - shown >= 10)); then
            printf '  %s%d s\n' "$reached" $((SECONDS - start)) >&2
            shown=$SECONDS
        fi
    done >"$2"
    if $terminal; then printf '\r\033[K' >&2; fi
}

# with_progress LABEL COMMAND...: shows the command's own output only if it fails, and then exits.
with_progress() {
    (
        set -o pipefail
        output=$(mktemp)
        trap 'rm -f "$output"' EXIT
        NINJA_STATUS='[%f/%t] ' "${@:2}" </dev/null 2>&1 | follow_output "$1" "$output" && exit
        cat "$output" >&2
        exit 1
    ) || exit
}
