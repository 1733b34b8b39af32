# Sourced by ci/arm: builds Debian's kernel with pages of 64 KiB, as Grace has them. Debian ships no such build.

# What the machine and the tests need, beyond the smallest kernel.
KERNEL_OPTIONS=(
  ARM64_64K_PAGES ARM64_VA_BITS_48 ARM64_PTR_AUTH ARM64_BTI ARM64_LSE_ATOMICS ARM64_USE_LSE_ATOMICS
  CC_OPTIMIZE_FOR_PERFORMANCE SLUB PRINTK TTY SERIAL_AMBA_PL011 SERIAL_AMBA_PL011_CONSOLE UNIX98_PTYS
  RTC_CLASS RTC_DRV_PL031 PCI PCI_HOST_GENERIC VIRTIO_MENU VIRTIO_PCI BLOCK BLK_DEV VIRTIO_BLK
  BLK_DEV_INITRD BINFMT_ELF BINFMT_SCRIPT COREDUMP ELF_CORE MULTIUSER FUTEX EPOLL SIGNALFD TIMERFD EVENTFD
  POSIX_TIMERS HIGH_RES_TIMERS NO_HZ_IDLE ADVISE_SYSCALLS MEMBARRIER RSEQ AIO IO_URING SYSVIPC POSIX_MQUEUE
  KALLSYMS SECCOMP SECCOMP_FILTER CROSS_MEMORY_ATTACH CHECKPOINT_RESTORE TASKSTATS TASK_XACCT TASK_IO_ACCOUNTING
  NAMESPACES USER_NS PID_NS NET_NS UTS_NS IPC_NS CGROUPS
  PROC_FS PROC_SYSCTL PROC_PAGE_MONITOR SYSFS DEVTMPFS SHMEM TMPFS TMPFS_XATTR FILE_LOCKING INOTIFY_USER
  EXT4_FS OVERLAY_FS NETWORK_FILESYSTEMS 9P_FS
  NET UNIX UNIX_DIAG INET INET_DIAG INET_UDP_DIAG NET_9P NET_9P_VIRTIO NETDEVICES NET_CORE VETH
  EXPERT # With this, the configuration has nothing that is not asked for.
)

# make_large_page_kernel IMAGE
make_large_page_kernel() {
  local folder="$work/kernel"
  apt-get install -qq -y --no-install-recommends bc bison flex make >/dev/null
  rm -rf "$folder"
  mkdir -p "$folder"
  (cd "$folder" && apt-get download -qq "$(apt-cache depends linux-source | sed -n 's/ *Depends: //p')")
  dpkg-deb --extract "$folder"/*.deb "$folder/package"
  tar --extract --strip-components 1 -C "$folder" --file "$folder"/package/usr/src/linux-source-*.tar.xz
  printf 'CONFIG_%s=y\n' "${KERNEL_OPTIONS[@]}" >"$folder/wanted.config"
  local make=(make -s -C "$folder" -j "$(nproc)" ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-)
  "${make[@]}" allnoconfig KCONFIG_ALLCONFIG=wanted.config
  grep -qx CONFIG_ARM64_64K_PAGES=y "$folder/.config"
  "${make[@]}" Image
  mv "$folder/arch/arm64/boot/Image" "$1"
  rm -rf "$folder"
}
