#!/usr/bin/env bash
# The gate, and the job summary whether or not it passes.
set -euo pipefail

cd "$FOLDER/out"
jailbind="$FOLDER/bin/jailbind"
rules=(--allow "$ALLOW" --policy-sha256 "$POLICY_SHA256" --key seal.pub)
[ "$FAIL_ON_MUTATION" = false ] || rules+=(--fail-on-mutation)

[ ! -e change.patch ] || rules+=(--patch change.patch)

status=0
verdict=$("$jailbind" receipts verify receipts.jsonl "${rules[@]}" 2>&1) || status=$?

# It quotes the model's intents. The runner obeys a command in the old syntax anywhere in a line.
printf '%s\n' "${verdict//'##['/'## ['}"

{
  if [ "$status" = 0 ]; then echo "## jailbind: passed"; else echo "## jailbind: FAILED"; fi
  # Indented, which no text inside can undo as it could a fence.
  printf '\n    %s\n\n' "${verdict//$'\n'/$'\n    '}"
  # GitHub drops a summary of more than 1 MiB. A damaged log has already failed the gate.
  "$jailbind" receipts show receipts.jsonl --markdown --last 500 2> /dev/null || true
} >> "$GITHUB_STEP_SUMMARY"

exit "$status"
