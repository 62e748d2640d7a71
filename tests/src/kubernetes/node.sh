#!/bin/sh
# Makes a machine of a network namespace, and runs containerd and kubelet on it: node.sh STAGE FOLDER NAME.
# Each stage starts the next in further namespaces. FOLDER holds the node's configuration.
set -eu
stage=$1 folder=$2 name=$3

join_cgroups() {
    while read -r cgroup _; do
        echo $$ > "$cgroup/cgroup.procs"
    done < "$folder/hierarchies"
    exec unshare --mount --cgroup --uts sh "$0" mount_sys "$folder" "$name"
}

# Mounted from inside the cgroup namespace, each hierarchy has the node's own cgroup for its root.
mount_sys() {
    umount --lazy /sys
    mount -t sysfs sysfs /sys
    mount -t bpf bpf /sys/fs/bpf
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while read -r _ path controllers; do
        mkdir -p "$path"
        case $controllers in
            "") mount -t cgroup2 cgroup2 "$path" ;;
            name=*) mount -t cgroup -o "none,$controllers" cgroup "$path" ;;
            *) mount -t cgroup -o "$controllers" cgroup "$path" ;;
        esac
    done < "$folder/hierarchies"
    # With version 2 alone, a cgroup hands controllers down only while it holds no process.
    if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
        mkdir /sys/fs/cgroup/system
        echo $$ > /sys/fs/cgroup/system/cgroup.procs
        sed 's/[^ ][^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers > /sys/fs/cgroup/cgroup.subtree_control
    fi
    exec unshare --pid --fork --kill-child --mount-proc sh "$0" init "$folder" "$name"
}

init() {
    echo "$name" > /proc/sys/kernel/hostname
    # kubelet writes these, and they are the whole machine's. It gets scratch files instead.
    for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
        kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
        echo 0 > "$folder/${setting##*/}"
        mount --bind "$folder/${setting##*/}" "/proc/sys/$setting"
    done
    mkdir -p /run/containerd /run/netns
    for path in /run/containerd /run/netns /var/lib /var/log; do
        mount -t tmpfs tmpfs "$path"
    done
    mount --make-rshared /

    containerd --config "$folder/containerd.toml" &
    until [ -S "$folder/containerd.sock" ]; do sleep 0.1; done
    kubelet --config "$folder/kubelet.json" --kubeconfig "$folder/kubeconfig" --node-ip "$NODE_IP" &
    # As the first process, the shell also reaps the orphans.
    wait
}

"$stage"
