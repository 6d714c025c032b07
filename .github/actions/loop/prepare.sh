#!/usr/bin/env bash
# Runs in a checkout that may be hostile: Python is isolated (-I), and git only reads objects.
set -euo pipefail

fail() {
  printf 'jailbind: %s\n' "$1" >&2
  exit 2
}

[[ "$POLICY$POLICY_REF" != *[[:cntrl:]]* ]] || fail "policy and policy-ref must each be one line"

# Outside the workspace and new, so that the checkout cannot bring a log of its own.
folder=$(mktemp -d "$RUNNER_TEMP/jailbind.XXXXXX")
mkdir "$folder/bin" "$folder/out" "$folder/base"

# A new name each time, so that a runner that is used again brings no earlier job's changes.
case "$DRAFT" in
  true) draft_name="ci-${folder##*.}" ;;
  false) draft_name= ;;
  *) fail "draft is true or false" ;;
esac

case "$INSTALL" in
  true)
    python3 -I -m venv "$folder/venv"
    python="$folder/venv/bin/python"
    "$python" -I -m pip install --quiet "$(realpath "$GITHUB_ACTION_PATH/../../..")[hosts,mcp,planner,seal]"
    ;;
  false) python=$(command -v python3) ;;
  *) fail "install is true or false" ;;
esac

# Only the command goes on PATH. The environment's python would displace the one that runs the project's tests.
printf '#!/usr/bin/env bash\nexec %q -I -m jailbind "$@"\n' "$python" > "$folder/bin/jailbind"
chmod +x "$folder/bin/jailbind"

if [ -z "$POLICY" ]; then
  policy=$("$python" -I -c 'from jailbind.policy.sources import default_path; print(default_path())')
elif [ -n "$POLICY_SHA256" ]; then
  policy=$(realpath --no-symlinks -- "$POLICY")
else
  commit=$(git rev-parse --verify --quiet --end-of-options "$POLICY_REF^{commit}") ||
    fail "the checkout lacks $POLICY_REF, which the policy comes from; check out with fetch-depth: 0"
  # Blob by blob, since a checkout or an archive would apply attributes that the pull request can set.
  git ls-tree -r -z --full-tree "$commit" | while IFS=$'\t' read -r -d '' entry path; do
    if [[ "$entry" == 100* && "$path" == *.toml && "/$path" != */../* ]]; then
      mkdir -p "$(dirname "$folder/base/$path")"
      git cat-file blob "${entry##* }" > "$folder/base/$path"
    fi
  done
  policy=$(realpath --canonicalize-missing -- "$folder/base/$(git rev-parse --show-prefix)$POLICY")
  [[ "$policy" == "$(realpath "$folder/base")"/* && -f "$policy" ]] ||
    fail "$POLICY is not a .toml file in $commit; merge it first, or pin it with policy-sha256"
fi

digest=$("$python" -I -c '
import sys
from jailbind import JailbindError
from jailbind.cli.render import say
from jailbind.policy.load import load_policy

try:
    print(load_policy(".", sys.argv[1]).sha256)
except JailbindError as error:
    say(str(error))
    sys.exit(2)
' "$policy")
[[ -z "$POLICY_SHA256" || "$digest" == "$POLICY_SHA256" ]] || fail "the policy's digest is $digest, not the pinned one"

printf '%s\n' "folder=$folder" "draft=$draft_name" "policy=$policy" "policy-sha256=$digest" >> "$GITHUB_OUTPUT"
