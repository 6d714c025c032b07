name: jailbind loop
description: Run an agent loop under a policy that the pull request did not supply, then seal and verify its receipts.

inputs:
  run:
    description: The loop, in bash. It must use $JAILBIND_POLICY and $JAILBIND_RECEIPTS, and can use $JAILBIND_ALLOW.
    required: true
  allow:
    description: The only tool ids that may run.
    default: 1,2,3
  draft:
    description: If true, the loop works in the draft $JAILBIND_DRAFT, and its changes are uploaded as change.patch.
    default: "false"
  policy:
    description: The policy's path in the repository. Empty for jailbind's embedded policy.
    default: jailbind.toml
  policy-ref:
    description: The commit to take the policy and its profile files from.
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.sha }}
  policy-sha256:
    description: Take the policy from the checkout instead, and require this digest of it.
    default: ""
  fail-on-mutation:
    description: Fail if a mutating tool ran or a file changed.
    default: "true"
  seal-key:
    description: An Ed25519 private key in PEM, from a secret. Without it, a key is made for this job.
    default: ""
  artifact:
    description: The name to upload the log, its seal, the public key and the patch under.
    default: jailbind-receipts
  working-directory:
    description: The workspace.
    default: .
  install:
    description: Install jailbind from this action's own commit. If false, python3 must have it, with the seal extra.
    default: "true"

outputs:
  receipts:
    description: The log's path.
    value: ${{ steps.prepare.outputs.folder }}/out/receipts.jsonl
  patch:
    description: The patch's path. The file exists only if a draft was asked for and holds a change.
    value: ${{ steps.prepare.outputs.folder }}/out/change.patch
  policy-sha256:
    description: The digest of the policy that was in force.
    value: ${{ steps.prepare.outputs.policy-sha256 }}

runs:
  using: composite
  steps:
    - id: prepare
      name: Install jailbind, fix the policy and start a fresh log
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        DRAFT: ${{ inputs.draft }}
        INSTALL: ${{ inputs.install }}
        POLICY: ${{ inputs.policy }}
        POLICY_REF: ${{ inputs.policy-ref }}
        POLICY_SHA256: ${{ inputs.policy-sha256 }}
      run: bash "$GITHUB_ACTION_PATH/prepare.sh"

    - id: loop
      name: Run the loop
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        FOLDER: ${{ steps.prepare.outputs.folder }}
        LOOP: ${{ inputs.run }}
        JAILBIND_ALLOW: ${{ inputs.allow }}
        JAILBIND_DRAFT: ${{ steps.prepare.outputs.draft }}
        JAILBIND_POLICY: ${{ steps.prepare.outputs.policy }}
        JAILBIND_RECEIPTS: ${{ steps.prepare.outputs.folder }}/out/receipts.jsonl
      run: |
        # The runner would obey a workflow command that a model or a tool printed.
        token=$(openssl rand -hex 16)
        echo "::stop-commands::$token"
        trap 'printf "\n::%s::\n" "$token"' EXIT
        PATH="$FOLDER/bin:$PATH" bash -euo pipefail -c "$LOOP" 2>&1

    - id: export
      name: Export the draft as a patch, and record its digest
      if: always() && steps.prepare.outcome == 'success'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        FOLDER: ${{ steps.prepare.outputs.folder }}
        DRAFT: ${{ steps.prepare.outputs.draft }}
        POLICY: ${{ steps.prepare.outputs.policy }}
      run: bash "$GITHUB_ACTION_PATH/export.sh"

    - id: seal
      name: Seal the log
      if: always() && steps.prepare.outcome == 'success'
      shell: bash
      env:
        FOLDER: ${{ steps.prepare.outputs.folder }}
        SEAL_KEY: ${{ inputs.seal-key }}
      run: |
        # Only now, and briefly, is the key on disk.
        umask 077
        trap 'rm -f "$FOLDER/seal.key"' EXIT
        if [ -n "$SEAL_KEY" ]; then
          printf '%s\n' "$SEAL_KEY" > "$FOLDER/seal.key"
        else
          openssl genpkey -algorithm ed25519 -out "$FOLDER/seal.key"
        fi
        openssl pkey -in "$FOLDER/seal.key" -pubout -out "$FOLDER/out/seal.pub"
        "$FOLDER/bin/jailbind" receipts seal "$FOLDER/out/receipts.jsonl" --key "$FOLDER/seal.key"

    - id: verify
      name: Verify the log and write the summary
      if: always() && steps.prepare.outcome == 'success'
      shell: bash
      env:
        FOLDER: ${{ steps.prepare.outputs.folder }}
        POLICY_SHA256: ${{ steps.prepare.outputs.policy-sha256 }}
        ALLOW: ${{ inputs.allow }}
        FAIL_ON_MUTATION: ${{ inputs.fail-on-mutation }}
      run: bash "$GITHUB_ACTION_PATH/verify.sh"

    - name: Upload the log
      if: always() && steps.prepare.outcome == 'success'
      uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.prepare.outputs.folder }}/out
        if-no-files-found: error
