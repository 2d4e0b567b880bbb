# Bash completion for tensortally. Commands, options and their choices come from --help-all.

# Prints the words that may follow the option $2 in the help text $1.
_tensortally_choices() {
    awk -v option="$2" '/^  [^ ]|^$/ { found = $1 == option } found { printf "%s", $0 }' <<<"$1" |
        sed -n 's/.*\[\(.*\)\].*/\1/p' | tr -d ,
}

_tensortally() {
    local current=$2 previous=$3 path=("${1/#\~/$HOME}") help words index
    help=$("${path[@]}" --help-all 2>/dev/null)
    for ((index = 1; index < COMP_CWORD; index++)); do
        [[ $help == *$'\nCommands:\n'* ]] || break
        path+=("${COMP_WORDS[index]}")
        help=$("${path[@]}" --help-all 2>/dev/null)
    done

    if [[ $help == *$'\nCommands:\n'* ]]; then
        words="$(sed -n '/^Commands:/,/^$/s/^  \([a-z][a-z]*\).*/\1/p' <<<"$help") --help"
        ((COMP_CWORD == 1)) && words+=" --version"
    elif [[ $current == -* ]]; then
        words="$(sed -n 's/^  \(-., \)\{0,1\}\(--[a-z-]*\).*/\2/p' <<<"$help") --help --help-all"
    elif [[ $previous == --* ]]; then
        words=$(_tensortally_choices "$help" "$previous")
    elif [[ $previous == @(plan|train|eval|predict|report) ]]; then
        local home
        home=$(dirname "$(realpath "$(type -P "${path[0]}")")")
        words=$(find "$home/../share/tensortally/models" -type f -printf '%f\n' 2>/dev/null)
        # The user's own files come first.
        compgen -f -- "$current" >/dev/null && words=
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

# With no match, the shell completes a file name.
complete -o default -F _tensortally tensortally
