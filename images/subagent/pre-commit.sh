#!/bin/bash
# Replays a landing's commits in a new repository, and runs the pre-commit hooks on each, as git would.
#
#   pre-commit.sh STEPS BRANCH NAME EMAIL
#
# The working folder holds the files of the first commit's parent, and STEPS/parent their names, if there
# is one. For N from 1, STEPS/N.tar holds what a commit writes, N.paths all that it touches, and N.sh its
# hooks, if they are to run here. BRANCH is empty for a detached HEAD. The last line says how far it got.
set -eu
steps=$1 branch=$2 step=0 state=preparing
trap 'printf "\n%s %s\n" "$state" "$step"' EXIT

plumbing() { git -c core.hooksPath=/dev/null -c core.safecrlf=false -c core.looseCompression=0 "$@"; }
stage() { plumbing update-index --add --remove --replace -z --stdin <"$1"; }
commit() {
    parent=$(git rev-parse --quiet --verify HEAD) || true
    made=$(plumbing commit-tree --no-gpg-sign ${parent:+-p "$parent"} -m "Step $step" "$(plumbing write-tree)")
    plumbing update-ref HEAD "$made"
}

plumbing init --quiet --template= .
plumbing config user.name "$3"
plumbing config user.email "$4"
plumbing symbolic-ref HEAD "refs/heads/${branch:-detached}"
if [ -e "$steps/parent" ]; then
    stage "$steps/parent"
    commit
    [ -n "$branch" ] || plumbing update-ref --no-deref HEAD HEAD
fi

while step=$((step + 1)) && [ -e "$steps/$step.tar" ]; do
    state=preparing
    xargs -0 rm -rf -- <"$steps/$step.paths"
    tar -xf "$steps/$step.tar"
    stage "$steps/$step.paths"
    if [ -e "$steps/$step.sh" ]; then
        tree=$(plumbing write-tree)
        state=refused
        GIT_EDITOR=: sh -e "$steps/$step.sh" </dev/null
        state=rewrote
        [ "$(plumbing write-tree)" = "$tree" ] || { git diff --cached --name-only "$tree"; exit 1; }
    fi
    commit
done
state=passed
