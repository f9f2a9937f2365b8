package config

import (
	_ "crypto/sha256" // for image references that carry a digest
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/distribution/reference"
	"k8s.io/apimachinery/pkg/util/validation"
	kubeletapis "k8s.io/kubelet/pkg/apis"

	"skerry/internal/health"
	"skerry/internal/paths"
	"skerry/internal/textfile"
)

func parseText(text string) (string, error) { return text, nil }

func parseLower(text string) (string, error) { return strings.ToLower(text), nil }

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "t", "yes", "y", "on", "1":
		return true, nil
	case "false", "f", "no", "n", "off", "0":
		return false, nil
	}
	return false, health.Problemf("write true or false", "not a boolean")
}

func parseVerbosity(text string) (int, error) {
	level, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0, health.Problemf("write a whole number such as 2", "not a log level")
	}
	return int(level), nil
}

// parseMode reads the digits as written, whatever number YAML would make of them.
func parseMode(text string) (fs.FileMode, error) {
	digits := strings.TrimPrefix(text, "0o")
	mode, err := strconv.ParseUint(digits, 8, 9)
	if err != nil || len(digits) < 3 {
		return 0, health.Problemf("write three octal digits, such as 640", "not a file mode")
	}
	return fs.FileMode(mode), nil
}

func choice(options ...string) parser[string] {
	return func(text string) (string, error) {
		if text = strings.ToLower(text); slices.Contains(options, text) {
			return text, nil
		}
		return "", health.Problemf("use one of "+strings.Join(options, ", "), "not supported%s", suggest(text, options, ""))
	}
}

// suggest returns a remark that names the nearest known word, if there is one.
func suggest(word string, known []string, prefix string) string {
	if nearest := textfile.Nearest(word, known); nearest != "" {
		return " (did you mean " + prefix + nearest + "?)"
	}
	return ""
}

func parsePath(text string) (string, error) {
	if strings.HasPrefix(text, "~") || strings.HasPrefix(text, "$") {
		return "", health.Problemf("write the full path", "only a shell expands ~ and $")
	}
	if strings.HasPrefix(text, "--") {
		return "", health.Problemf("put the path right after the setting's name", "a flag stands where the path should be")
	}
	return filepath.Abs(text)
}

func parseDataDir(text string) (paths.Data, error) {
	path, err := parsePath(text)
	if path == "/" {
		return "", health.Problemf("name a folder for Skerry alone, such as "+string(paths.DefaultData), "the root folder cannot hold the data")
	}
	return paths.Data(path), err
}

// parseEndpoint returns a unix:// URL for either that or a socket's path.
func parseEndpoint(text string) (string, error) {
	const scheme = "unix://"
	socket := strings.TrimPrefix(text, scheme)
	if !filepath.IsAbs(socket) {
		return "", health.Problemf("write a socket's full path, such as unix:///run/crio/crio.sock", "not a Unix socket")
	}
	return scheme + filepath.Clean(socket), nil
}

func parseImage(text string) (string, error) {
	if _, err := reference.ParseNormalizedNamed(text); err != nil {
		return "", health.Problemf("write it in lower case, such as registry.example.com/pause:3.10", "not an image name")
	}
	return text, nil
}

func parseDNSName(text string) (string, error) {
	name := strings.TrimSuffix(strings.ToLower(text), ".")
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", health.Problemf("use up to 253 letters, digits, dashes and dots, with a letter or digit at each end", "not a DNS name")
	}
	return name, nil
}

// parseNodeName also applies the limit of the label that carries the name.
func parseNodeName(text string) (string, error) {
	name, err := parseDNSName(text)
	if err != nil || len(name) > validation.LabelValueMaxLength {
		return "", health.Problemf("set node-name to at most 63 letters, digits, dashes and dots, with a letter or digit at each end", "not a valid node name")
	}
	return name, nil
}

func parseArgument(text string) (string, error) {
	name, value, hasValue := strings.Cut(strings.TrimLeft(text, "-"), "=")
	if flag := strings.TrimSuffix(name, "+"); flag == "" || strings.ContainsFunc(flag, func(r rune) bool { // flag+=value adds to a list
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.", r)
	}) {
		return "", health.Problemf("write flag=value with no spaces around the =, such as v=2", "not a flag and its value")
	}
	if !hasValue {
		value = "true"
	}
	return name + "=" + value, nil
}

func parseLabel(text string) (string, error) {
	key, value, found := strings.Cut(text, "=")
	if !found {
		return "", health.Problemf("write key=value, or key= for an empty value", "not a label")
	}
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	if err := checkKeyValue(key, value); err != nil {
		return "", err
	}
	if isReservedLabel(key) {
		return "", health.Problemf("use a prefix of your own or node.kubernetes.io/, or set it with kubectl label once the node is up",
			"Kubernetes does not let a node give itself this label")
	}
	return key + "=" + value, nil
}

func isReservedLabel(key string) bool {
	prefix, _, found := strings.Cut(key, "/")
	prefix = "." + prefix
	return found && (strings.HasSuffix(prefix, ".kubernetes.io") || strings.HasSuffix(prefix, ".k8s.io")) &&
		!kubeletapis.IsKubeletLabel(key)
}

func parseTaint(text string) (string, error) {
	pair, effect, _ := strings.Cut(text, ":")
	effects := []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}
	if !slices.Contains(effects, effect) {
		return "", health.Problemf("write key=value:effect or key:effect, with one of "+strings.Join(effects, ", "),
			"no valid effect%s", suggest(effect, effects, ""))
	}
	key, value, _ := strings.Cut(pair, "=")
	return text, checkKeyValue(key, value)
}

func checkKeyValue(key, value string) error {
	const rule = "use up to 63 letters, digits, dashes, dots and underscores, with a letter or digit at each end"
	if len(validation.IsQualifiedName(key)) > 0 {
		return health.Problemf(rule+", after an optional prefix such as example.com/", "the key is not valid")
	}
	if len(validation.IsValidLabelValue(value)) > 0 {
		return health.Problemf(rule, "the value is not valid")
	}
	return nil
}
