# Functions for the set-ups' `prepare` scripts. They run as root, in the project's folder.

unset VIRTUAL_ENV PYTHONDONTWRITEBYTECODE
export PATH=$PATH:/usr/sbin UV_CACHE_DIR=$DOWNLOADS/cache/uv UV_LINK_MODE=copy UV_PYTHON_DOWNLOADS=never UV_SYSTEM_CERTS=1
export npm_config_cache=$DOWNLOADS/cache/npm npm_config_fund=false npm_config_audit=false
PYTHON=/usr/bin/python3

apt_install() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  apt-get -qq -o DPkg::Lock::Timeout=600 update
  DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 install -y --no-install-recommends "$@"
}

conda_tool() {
  [ -d "$DOWNLOADS/tools/${1%%=*}" ] || micromamba create -y -q -p "$DOWNLOADS/tools/${1%%=*}" -c conda-forge "$1"
}

# Where an ordinary user can run it, as this checkout has it now.
install_jailbind() {
  [ -d "$DOWNLOADS/tools/jailbind" ] || "$UV" venv -q -p $PYTHON "$DOWNLOADS/tools/jailbind"
  "$UV" pip install -q -p "$DOWNLOADS/tools/jailbind" --compile-bytecode --reinstall-package jailbind '.[hosts]'
}

# A command in an environment of its own, as pipx installs it.
python_tool() {
  UV_TOOL_DIR=~/.local/share/tools UV_TOOL_BIN_DIR=~/.local/bin "$UV" tool install -q -p $PYTHON "$@"
}

node_tool() {
  npm install -s --global --prefix ~/.local "$@"
}

# Makes pytest state each test's result in an environment.
reporting() {
  local site=$(echo "$1"/lib/python3.*/site-packages | cut -d' ' -f1)
  cp "$HERE/reporting.py" "$site"
  mkdir -p "$site/reporting-1.dist-info"
  printf 'Metadata-Version: 2.1\nName: reporting\nVersion: 1\n' >"$site/reporting-1.dist-info/METADATA"
  printf '[pytest11]\nreporting = reporting\n' >"$site/reporting-1.dist-info/entry_points.txt"
}

# .venv, with these packages.
venv() {
  "$UV" venv -q -p "${BASE:-$PYTHON}" "${ENV:-.venv}"
  [ $# = 0 ] || "$UV" pip install -q -p "${ENV:-.venv}" "$@"
  reporting "${ENV:-.venv}"
}

unpack() {
  mkdir -p "${2:-.}"
  tar -xf "$1" -C "${2:-.}" --strip-components=1 --no-same-owner --skip-old-files
  chmod -R u+rwX,go+rX "${2:-.}"
}

pip_download() {
  "$UV" tool run -q -p $PYTHON pip download -q "$@"
}

# A project's sources, from PyPI.
sdist() {
  pip_download --no-deps --no-binary "${1%%==*}" -d ~/sdist "$1"
  unpack ~/sdist/*.tar.gz
}

# The same from npm, with this test script. What is published lists its authors' linters too, which are not needed.
npm_package() {
  unpack ~/"$(npm pack -s --pack-destination ~ "$1")" "${3:-.}"
  (cd "${3:-.}" && npm pkg delete devDependencies scripts && npm pkg set "scripts.test=$2")
}

# A library that Debian ships as source, in a binary package.
debian_files() {
  (cd ~ && apt-get -qq download "$1" && dpkg -x "$1"_*.deb "$1")
  mkdir -p "${3:-.}"
  cp -an ~/"$1"/$2/. "${3:-.}"
}

# With package lists of its own, so the machine's stay as they are.
debian_source() {
  local apt=$DOWNLOADS/cache/apt
  local get=(apt-get -qq -o "Dir::Etc::SourceParts=$apt/parts" -o Dir::Etc::SourceList=/dev/null
    -o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt")
  if ! ls "$apt"/lists/*Sources* >/dev/null 2>&1; then
    mkdir -p "$apt/parts" "$apt/lists/partial"
    for file in /etc/apt/sources.list /etc/apt/sources.list.d/{debian,ubuntu}.sources; do
      [ ! -f "$file" ] || sed -E 's/^(Types: )?deb\b/\1deb-src/' "$file" >"$apt/parts/$(basename "$file")"
    done
    "${get[@]}" update
  fi
  (cd ~ && "${get[@]}" source --download-only "$1")
  unpack ~/*.orig.tar.?z
}

commit() {
  cd ~/project
  [ -d .git ] || git init -q -b main
  printf '%s\n' .venv .tox node_modules __pycache__ '*.egg-info' >>.git/info/exclude
  git add -A
  git -c user.name=Pat -c user.email=pat@example.invalid commit -q --allow-empty -m "Add the project"
}
