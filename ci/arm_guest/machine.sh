# Sourced by ci/arm: a virtual arm64 machine with Debian's kernel and packages, and no network card.

PACKAGES=(
  base-files bash binutils busybox-static coreutils dash diffutils findutils g++ gcc grep hostname iproute2
  libc-bin libc6-dev linux-image-arm64 mawk mount procps python3 python3-dev python3-venv sed util-linux
)

# Unpacks Debian's arm64 packages into a folder. Nothing is installed on this machine.
unpack_packages() {
  local apt=(-qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o Debug::NoLocking=1
    -o Dir::State::status=/dev/null -o Dir::State::lists="$work/lists" -o Dir::Cache="$work/apt")
  mkdir -p "$work"/{lists,apt/archives}/partial "$root"/{dev,proc,sys,share,tmp,root,usr/{bin,sbin,lib}}
  ln -s usr/bin usr/sbin usr/lib "$root"
  apt-get "${apt[@]}" update
  apt-get "${apt[@]}" install -y --download-only --no-install-recommends "${PACKAGES[@]}"
  for package in "$work"/apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink -C "$root"
  done
  # What the scripts of the packages would have made.
  ln -s gcc "$root/usr/bin/cc"
  ln -s g++ "$root/usr/bin/c++"
  ln -s mawk "$root/usr/bin/awk"
  echo 'root:x:0:0::/root:/bin/sh' >"$root/etc/passwd"
  echo '127.0.0.1 localhost' >"$root/etc/hosts"
  chmod 1777 "$root/tmp"
  mv "$root"/boot/vmlinuz-* "$work/vmlinuz"
}

# The kernel's modules: those that it needs to read its disk, and those that a real machine loads on demand.
make_first_files() {
  local first="$work/first"
  mkdir -p "$first"/{dev,root}
  cp "$root/bin/busybox" "$first"
  cp ci/arm_guest/mount_disk "$first/init"
  (cd "$root" && find lib/modules/ -name '*.ko' |
    grep -E '/(virtio[^/]*|ext4|jbd2|mbcache|crc16|crc32c_generic|9p[^/]*|netfs|fscache|overlay|veth|(unix|inet|tcp|udp)_diag)\.ko' |
    cpio --quiet -pd "$first")
  (cd "$first" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/initrd"
}

python_release() {
  readlink "$root/usr/bin/python3" | tr -d a-z
}

# install_wheels FOLDER PACKAGE...
install_wheels() {
  uv pip install -q --python-platform aarch64-manylinux_2_28 --python-version "$(python_release)" \
    --constraint ci/requirements.txt --target "$@"
}

# The machine has no network, so the releases of NVRTC are put where forkcheck would install them.
add_python_packages() {
  local python release folder
  python=$(python_release)
  install_wheels "$root/usr/lib/python3/dist-packages" pytest pytest-{rerunfailures,timeout,xdist}
  # A worker that is spawned imports this script again.
  printf '%s\n' '#!/usr/bin/python3' 'import pytest' 'if __name__ == "__main__":' \
    '    raise SystemExit(pytest.console_main())' >"$root/usr/bin/pytest"
  chmod +x "$root/usr/bin/pytest"
  for release in nvidia-cuda-nvrtc-cu12==12.{4.127,9.86} nvidia-cuda-nvrtc==13.{0.88,5.79}; do
    folder="$root/root/.cache/forkcheck/releases/nvrtc@${release#*==}"
    install_wheels "$folder/lib/python$python/site-packages" "$release"
    mkdir "$folder/bin"
    ln -s /usr/bin/python3 "$folder/bin/python"
  done
  uv run -q --no-project --python "$python" python -m compileall -q -s "$root" -p / "$root"/usr/lib/python3*
}

make_disk() {
  rm -rf "$root" "$work/first" "$work/disk"
  unpack_packages
  make_first_files
  rm -rf "$root"/{boot,lib/modules,usr/share/{doc,locale,man}}
  add_python_packages
  mkfs.ext4 -q -O ^has_journal -E root_owner=0:0 -d "$root" "$work/disk.new" 8G
  mv "$work/disk.new" "$work/disk"
}

# boot SHARE: runs SHARE/job in a fresh copy of the machine, which sees that folder as /share.
# The machine's clock counts one nanosecond for each instruction, and skips the time in which all is idle.
# So the tests' time limits hold however slow the emulator is.
boot() {
  # With `norandmaps`, the emulator can use its translation of a library for every process.
  # Without `kpti=0`, it would forget every page at each system call.
  local kernel="quiet panic=-1 mitigations=off norandmaps nokaslr kpti=0 init_on_alloc=0 audit=0 apparmor=0"
  timeout --foreground 3000 qemu-system-aarch64 -M virt -cpu "$processor" -m 5G \
    -accel tcg,tb-size=2048 -icount shift=0,sleep=off \
    -nic none -display none -monitor none -serial stdio -no-reboot \
    -kernel "$image" -initrd "$work/initrd" -append "$kernel" \
    -drive "file=$work/disk,format=raw,if=virtio,snapshot=on" \
    -virtfs "local,path=$1,mount_tag=share,security_model=none" </dev/null
}
