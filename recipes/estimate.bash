# Each recipe sources this. It runs the recipe once more, with a function that lists the commands
# in place of running them, and `afterglare estimate` says what they will cost on this machine.
if [[ -n ${LIST_ONLY:-} ]]; then
    afterglare() { printf "%q " afterglare "$@"; echo; }
elif [[ -z ${NO_ESTIMATE:-} ]]; then
    LIST_ONLY=1 bash "$0" | afterglare estimate -
fi
