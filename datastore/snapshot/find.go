package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"strings"

	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/localapi"
	"skerry/internal/paths"
)

// OpenBucket returns the settings' bucket to a command, or nil if they have none.
func OpenBucket(ctx context.Context, s3 config.S3) (*Bucket, error) {
	if !s3.Enabled {
		return nil, nil
	}
	if s3.Bucket == "" && s3.ConfigSecret != "" {
		if err := localapi.Call(ctx, paths.ControlSocket, http.MethodPost, SecretRoute, s3, &s3); err != nil {
			return nil, health.Problemf("give the etcd-s3 settings themselves", "only a running server can read the Secret %s: %w", s3.ConfigSecret, err)
		}
	}
	return NewBucket(s3)
}

// Find opens a snapshot by its path, or else by its name in the folder or the bucket.
func Find(ctx context.Context, s config.Snapshots, name string) (*os.File, error) {
	object, inS3 := strings.CutPrefix(name, "s3://")
	bare := !strings.Contains(name, "/")
	file, err := os.Open(name)
	if bare && errors.Is(err, fs.ErrNotExist) {
		file, err = os.Open(Folder(s.Dir).path(name))
	}
	if (bare || inS3) && s.S3.Enabled && errors.Is(err, fs.ErrNotExist) {
		file, err = download(ctx, s.S3, object)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, health.Problemf("see `skerry snapshot list`", "there is no snapshot %s", name)
	}
	return file, err
}

// download takes NAME or BUCKET/FOLDER/NAME. Its file has no name, and thus cannot be left behind.
func download(ctx context.Context, s3 config.S3, object string) (*os.File, error) {
	bucket, err := OpenBucket(ctx, s3)
	if err != nil {
		return nil, err
	}
	place, name := path.Split(object)
	if place != "" {
		bucket.Bucket, bucket.Folder, _ = strings.Cut(place, "/")
	}
	ctx, cancel := context.WithTimeout(ctx, bucket.Timeout)
	defer cancel()
	content, err := bucket.open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	file, err := os.CreateTemp("", "skerry-snapshot")
	if err != nil {
		return nil, fmt.Errorf("cannot download %s: %v", name, err) // not as a missing snapshot
	}
	_ = os.Remove(file.Name())
	if _, err = io.Copy(file, content); err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		file.Close()
		return nil, bucket.explain(err)
	}
	return file, nil
}
