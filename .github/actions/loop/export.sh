#!/usr/bin/env bash
# Before the seal, which then covers the patch's digest.
set -euo pipefail

[ -n "$DRAFT" ] || exit 0
jailbind="$FOLDER/bin/jailbind"
options=(--policy "$POLICY" --receipts "$FOLDER/out/receipts.jsonl")

drafts=$("$jailbind" draft list --json "${options[@]}")
[[ "$drafts" == *"\"$DRAFT\""* ]] || exit 0
# Its messages name files that a model chose, and the runner would obey a command in one.
"$jailbind" draft export "$DRAFT" "${options[@]}" 2>&1 > "$FOLDER/change.patch" | sed 's/##\[/## [/g'
[ ! -s "$FOLDER/change.patch" ] || mv "$FOLDER/change.patch" "$FOLDER/out"
"$jailbind" draft discard "$DRAFT" "${options[@]}"
