package dev

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"skerry/internal/health"
	"skerry/internal/textfile"
)

const maxKubeconfigBytes = 64 << 20

// merge records a kubeconfig of the user's that was given the cluster's context.
type merge struct {
	Path string `json:"path"`
	// CA tells our entries from others that have since taken their name.
	CA []byte `json:"ca"`
	// Previous was the current context.
	Previous string `json:"previous,omitempty"`
	// Created is whether the file was made for us.
	Created bool `json:"created,omitempty"`
	// Stale says why the last renewal failed.
	Stale string `json:"stale,omitempty"`
}

// Merge adds the cluster to the kubeconfig of the user who ran the command, and
// makes it the current context. It returns the names of the file and the context.
func (c *Cluster) Merge() (path, context string, err error) {
	if _, err := c.Kubeconfig(); err != nil {
		return "", "", err
	}
	if path, err = c.userKubeconfig(); err != nil {
		return "", "", err
	}
	return path, c.context(), c.change(func(s *state) error {
		admin, err := readAccess(c.file(kubeconfigFile))
		if err != nil {
			return err
		}
		i := slices.IndexFunc(s.Merges, func(m merge) bool { return m.Path == path })
		if i >= 0 {
			return s.Merges[i].apply(c.context(), admin)
		}
		_, missing := os.Stat(path)
		m := merge{Path: path, CA: admin.cluster.CertificateAuthorityData, Created: missing != nil}
		if err = m.apply(c.context(), admin); err == nil {
			s.Merges = append(s.Merges, m)
		}
		return err
	})
}

// userKubeconfig chooses the first file in KUBECONFIG that exists, as kubectl
// does, but never one that belongs to a dev cluster.
func (c *Cluster) userKubeconfig() (string, error) {
	var files []string
	for _, file := range filepath.SplitList(os.Getenv("KUBECONFIG")) {
		path, err := filepath.Abs(file)
		ours := slices.ContainsFunc(c.all(), func(other *Cluster) bool { return other.file(kubeconfigFile) == path })
		if err != nil || file == "" || ours {
			continue
		}
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
		files = append(files, path)
	}
	if len(files) > 0 {
		return files[len(files)-1], nil
	}
	home, err := invoker().home()
	return filepath.Join(home, ".kube", "config"), err
}

func (m *merge) isIn(config *clientcmdapi.Config, name string) bool {
	return config.Clusters[name] != nil && bytes.Equal(config.Clusters[name].CertificateAuthorityData, m.CA)
}

func (m *merge) apply(name string, admin access) error {
	return editKubeconfig(m.Path, func(config *clientcmdapi.Config) error {
		if !m.isIn(config, name) && (config.Clusters[name] != nil || config.AuthInfos[name] != nil || config.Contexts[name] != nil) {
			return health.Problemf("remove it with kubectl config delete-context, delete-cluster and delete-user, or use another --name",
				"%s already has a %s, which is not this cluster", m.Path, name)
		}
		admin.addTo(config, name)
		if config.CurrentContext != name {
			m.Previous, config.CurrentContext = config.CurrentContext, name
		}
		m.CA, m.Stale = admin.cluster.CertificateAuthorityData, ""
		return nil
	})
}

// renew follows a change of port or credentials, unless the user has taken the
// entries out.
func (m *merge) renew(name string, admin access) {
	m.Stale = ""
	err := editKubeconfig(m.Path, func(config *clientcmdapi.Config) error {
		if m.isIn(config, name) {
			config.Clusters[name], config.AuthInfos[name] = admin.cluster, admin.user
			m.CA = admin.cluster.CertificateAuthorityData
		}
		return nil
	})
	if err != nil {
		m.Stale = fmt.Sprintf("the context %s may be out of date: %v", name, err)
	}
}

func (m *merge) undo(name string) error {
	var empty bool
	err := editKubeconfig(m.Path, func(config *clientcmdapi.Config) error {
		if !m.isIn(config, name) {
			return nil
		}
		delete(config.Clusters, name)
		delete(config.AuthInfos, name)
		delete(config.Contexts, name)
		if config.CurrentContext == name {
			config.CurrentContext = m.Previous
		}
		if config.CurrentContext == m.Previous && config.Contexts[m.Previous] == nil {
			config.CurrentContext = ""
		}
		empty = len(config.Clusters)+len(config.AuthInfos)+len(config.Contexts) == 0
		return nil
	})
	if err != nil {
		return fmt.Errorf("the context %s is left behind: %w", name, err)
	}
	if empty && m.Created {
		return os.Remove(m.Path)
	}
	return nil
}

// editKubeconfig keeps the file's owner and mode, and a symlink to it. It writes
// only if edit changes something. A new file is the invoker's.
func editKubeconfig(path string, edit func(*clientcmdapi.Config) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	config, user, mode := clientcmdapi.NewConfig(), invoker(), fs.FileMode(0o600)
	if info, err := os.Stat(path); err == nil {
		stat := info.Sys().(*syscall.Stat_t)
		user, mode = owner{int(stat.Uid), int(stat.Gid)}, info.Mode().Perm()
		text, err := textfile.Read(path, maxKubeconfigBytes)
		if err != nil {
			return err
		}
		// The parser's own message can quote the file, which holds secrets.
		if config, err = clientcmd.Load(text); err != nil {
			return health.Problemf("repair it; `kubectl config view` says what is wrong", "%s is not a valid kubeconfig", path)
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	before, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	if err := edit(config); err != nil {
		return err
	}
	after, err := clientcmd.Write(*config)
	if err != nil || bytes.Equal(before, after) {
		return err
	}
	return user.write(path, after, mode)
}
