package server

import (
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"skerry/internal/atomicfile"
	"skerry/internal/certs"
	"skerry/internal/health"
	"skerry/internal/paths"
	"skerry/server/internal/pki"
)

func (o Options) kubeconfigOf(client string) certs.Kubeconfig {
	return certs.Kubeconfig{URL: o.localURL(), CA: pki.ServerBundleFile, Client: o.tls().Pair(client)}
}

// writeAdminKubeconfig also keeps the usual path working, as a link.
func (o Options) writeAdminKubeconfig() (err error) {
	path := o.Server.Kubeconfig
	defer func() {
		if err != nil {
			err = health.Problemf("check --write-kubeconfig and --write-kubeconfig-group", "cannot write %s: %w", path, err)
		}
	}()
	for _, file := range []string{path, paths.Kubeconfig} {
		if err := atomicfile.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			return err
		}
	}
	target, _ := os.Readlink(paths.Kubeconfig)
	if target != path && (target != "" || path != paths.Kubeconfig) {
		_ = os.Remove(paths.Kubeconfig) // what follows reports the reason
	}
	admin := o.kubeconfigOf(clientAdmin)
	admin.Inline = true
	if err := admin.Write(path, o.Server.KubeconfigMode); err != nil {
		return err
	}
	if err := setGroup(path, o.Server.KubeconfigGroup); err != nil || path == paths.Kubeconfig || path == target {
		return err
	}
	return os.Symlink(path, paths.Kubeconfig)
}

func setGroup(path, group string) error {
	if group == "" {
		return nil
	}
	gid, err := strconv.Atoi(group)
	if err != nil {
		found, err := user.LookupGroup(group)
		if err != nil {
			return err
		}
		gid, _ = strconv.Atoi(found.Gid)
	}
	return os.Chown(path, -1, gid)
}
