package helm

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart"
	"helm.sh/helm/v4/pkg/chart/loader"
	values "helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/cli"
	"helm.sh/helm/v4/pkg/registry"
	"helm.sh/helm/v4/pkg/strvals"

	"skerry/internal/helmjob"
	"skerry/internal/textfile"
)

// scratch is a path in the folder that the controller gives each job, and removes after it.
func scratch(name string) string { return filepath.Join(os.TempDir(), name) }

func fetch(job helmjob.Job) (chart.Charter, error) {
	if len(job.Archive) > 0 {
		return loader.LoadArchive(bytes.NewReader(job.Archive))
	}
	path, err := locate(job)
	if err != nil {
		return nil, err
	}
	return loader.Load(path)
}

// locate returns the path of a job's chart, which it downloads if need be.
func locate(job helmjob.Job) (string, error) {
	access := job.Access
	finder := action.NewInstall(action.NewConfiguration())
	finder.ChartPathOptions = action.ChartPathOptions{
		RepoURL: job.Repo, Version: job.Version, Username: access.Username, Password: access.Password,
		PassCredentialsAll: access.PassCredentials, PlainHTTP: access.PlainHTTP, InsecureSkipTLSVerify: access.SkipVerify,
	}
	if len(access.CA) > 0 {
		if finder.CaFile = scratch("ca.crt"); os.WriteFile(finder.CaFile, access.CA, 0o600) != nil {
			return "", errors.New("cannot store the repository's CA")
		}
	}
	client, err := registryClient(access)
	if err != nil {
		return "", err
	}
	finder.SetRegistryClient(client)
	path, err := finder.LocateChart(job.Chart, cli.New())
	if err != nil {
		return "", fmt.Errorf("%s: %w", helmjob.FetchFailed, err)
	}
	return path, nil
}

func registryClient(access helmjob.Access) (*registry.Client, error) {
	secure := &tls.Config{InsecureSkipVerify: access.SkipVerify}
	if len(access.CA) > 0 {
		if secure.RootCAs = x509.NewCertPool(); !secure.RootCAs.AppendCertsFromPEM(access.CA) {
			return nil, errors.New("repoCA holds no certificate")
		}
	}
	logins := scratch("docker.json")
	if len(access.DockerConfig) > 0 {
		if err := os.WriteFile(logins, access.DockerConfig, 0o600); err != nil {
			return nil, err
		}
	}
	options := []registry.ClientOption{
		registry.ClientOptWriter(io.Discard), registry.ClientOptCredentialsFile(logins), registry.ClientOptBasicAuth(access.Username, access.Password),
		registry.ClientOptHTTPClient(&http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure}}),
	}
	if access.PlainHTTP {
		options = append(options, registry.ClientOptPlainHTTP())
	}
	return registry.NewClient(options...)
}

func mergeValues(job helmjob.Job) (map[string]any, error) {
	merged := map[string]any{}
	for i, text := range job.Values {
		clean, err := textfile.Clean([]byte(text))
		if err == nil {
			_, err = textfile.YAML(fmt.Sprint("values #", i+1), clean) // for errors that give the line, and quote no secret
		}
		if err != nil {
			return nil, err
		}
		layer, err := values.LoadValues(bytes.NewReader(clean))
		if err != nil {
			return nil, fmt.Errorf("values #%d are not a map of names to values", i+1)
		}
		merged = values.MergeMaps(merged, layer)
	}
	for _, path := range slices.Sorted(maps.Keys(job.Set)) {
		if err := set(merged, path, job.Set[path]); err != nil {
			return nil, fmt.Errorf("set: %s: %w", path, err)
		}
	}
	return merged, nil
}

// set reads a value as k3s does: true, false and null are no texts, {a,b} is a list, and other commas are plain.
func set(into map[string]any, path string, value any) error {
	// JSON has made every number a float, which a template would print as 1e+07.
	if number, is := value.(float64); is && number == float64(int64(number)) {
		value = int64(number)
	}
	text, isText := value.(string)
	switch lower := strings.ToLower(text); {
	case !isText:
		return strvals.ParseIntoFile(path+"=-", into, func([]rune) (any, error) { return value, nil })
	case lower == "true" || lower == "false" || lower == "null":
		return strvals.ParseInto(path+"="+text, into)
	case strings.HasPrefix(text, "{") && strings.HasSuffix(text, "}"):
		return strvals.ParseIntoString(path+"="+text, into)
	}
	return strvals.ParseIntoFile(path+"=-", into, func([]rune) (any, error) { return strings.ReplaceAll(text, `\,`, ","), nil })
}
