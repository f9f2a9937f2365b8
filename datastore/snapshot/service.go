package snapshot

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/robfig/cron/v3"

	"skerry/datastore"
	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/localapi"
	"skerry/internal/log"
	"skerry/internal/supervise"
)

// The routes of the control process's local socket.
const (
	// SaveRoute takes config.Snapshots and answers with Saved.
	SaveRoute = "/v1/snapshots"
	// SecretRoute takes a config.S3, and answers with what its Secret holds.
	SecretRoute = "/v1/snapshots/s3"
)

// Saved is the outcome of taking a snapshot.
type Saved struct {
	Info
	// Uploaded is its place in S3, and UploadError why it has none.
	Uploaded    string `json:"uploaded,omitempty"`
	UploadError string `json:"uploadError,omitempty"`
}

// Service takes a running server's snapshots.
type Service struct {
	Settings config.Snapshots
	Store    *datastore.Client
	// Header describes a snapshot that is taken now.
	Header func() Header
	// Secret reads a Secret in kube-system.
	Secret func(ctx context.Context, name string) (map[string][]byte, error)
	// Wake must be made with supervise.NewTrigger.
	Wake supervise.Trigger

	writing, uploading sync.Mutex
}

// Routes serves `skerry snapshot`.
func (s *Service) Routes(mux *http.ServeMux) {
	mux.Handle("POST "+SaveRoute, localapi.Handle(s.saveOnDemand))
	mux.Handle("POST "+SecretRoute, localapi.Handle(s.resolve))
}

// resolve lets settings outrank the Secret, as k3s does.
func (s *Service) resolve(ctx context.Context, s3 config.S3) (config.S3, error) {
	if s3.ConfigSecret == "" || s3.Bucket != "" {
		return s3, nil
	}
	data, err := s.Secret(ctx, s3.ConfigSecret)
	if err != nil {
		return s3, health.Problemf("create it in kube-system, or correct etcd-s3-config-secret", "cannot read the S3 settings: %w", err)
	}
	return config.S3FromSecret(s3.ConfigSecret, data)
}

func (s *Service) save(ctx context.Context, with config.Snapshots, retried bool) (Info, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	header := s.Header()
	Folder(with.Dir).reclaim(header.Node) // a start sees only to the folder in the settings
	info, err := Folder(with.Dir).add(ctx, header.Node, Series(with.Name, header.Node), header.Created, with.Compress, retried, func(w io.Writer) error {
		revision, records, err := s.Store.Dump(ctx)
		if header.Revision = revision; err != nil {
			return err
		}
		return Write(w, header, records, with.Compress)
	})
	if err != nil {
		return info, health.Problemf("check `skerry status`, and that the folder is writable and has space", "cannot save a snapshot in %s: %w", with.Dir, err)
	}
	log.Infof("Saved the snapshot %s", info.Location)
	return info, nil
}

// saveOnDemand can promise to try an upload again only for the server's own bucket.
func (s *Service) saveOnDemand(ctx context.Context, with config.Snapshots) (Saved, error) {
	retried := with.S3.Enabled && with.Dir == s.Settings.Dir && reflect.DeepEqual(with.S3, s.Settings.S3)
	info, err := s.save(ctx, with, retried)
	saved := Saved{Info: info}
	if err != nil || !with.S3.Enabled {
		return saved, err
	}
	if bucket, err := s.upload(ctx, with, info); err != nil {
		saved.UploadError = err.Error()
		s.Wake.Fire()
	} else {
		saved.Uploaded, saved.AwaitsUpload = bucket.location(info.Name), false
	}
	return saved, nil
}

func (s *Service) upload(ctx context.Context, with config.Snapshots, info Info) (*Bucket, error) {
	s.uploading.Lock()
	defer s.uploading.Unlock()
	s3, err := s.resolve(ctx, with.S3)
	if err != nil {
		return nil, err
	}
	bucket, err := NewBucket(s3)
	if err == nil {
		err = bucket.upload(ctx, info)
	}
	if err != nil {
		return nil, err
	}
	_ = os.Remove(Folder(with.Dir).marker(info.Name)) // at worst it is uploaded again
	log.Infof("Uploaded the snapshot %s", bucket.location(info.Name))
	if series := info.Series(); series == s.scheduled() {
		// Keys that may only write are no reason to upload it again.
		if _, err := Prune(ctx, bucket, series, cmp.Or(s3.Retention, with.Retention)); err != nil {
			log.Warnf("Cannot remove old snapshots: %v", err)
		}
	}
	return bucket, nil
}

func (s *Service) scheduled() string { return Series(s.Settings.Name, s.Header().Node) }

// Run takes the scheduled snapshots and uploads what is waiting, until ctx ends.
func (s *Service) Run(ctx context.Context, report func(error)) error {
	schedule, err := cron.ParseStandard(s.Settings.Schedule)
	if err != nil {
		return err
	}
	s.writing.Lock()
	Folder(s.Settings.Dir).reclaim(s.Header().Node)
	s.writing.Unlock()
	report(nil)
	// A device that was off when one was due makes up for it.
	last := s.Newest(ctx, s.scheduled())
	if last.IsZero() && !s.Settings.Disabled {
		last = Folder(s.Settings.Dir).waitingSince()
	}
	taken := last
	backoff := supervise.Backoff{Min: 2 * time.Second, Max: time.Minute}
	for {
		var failed error
		// A clock that starts in the past and is then set right makes none due.
		now := time.Now()
		if !now.Before(taken) {
			last = taken
		}
		if now.Before(last) {
			last = now
		} else if !s.Settings.Disabled && !now.Before(schedule.Next(last)) {
			if failed = s.saveScheduled(ctx); failed == nil {
				last, taken = now, slices.MaxFunc([]time.Time{taken, now}, time.Time.Compare)
			}
		}
		failed = errors.Join(failed, s.uploadWaiting(ctx))
		report(health.Warning(failed))
		// Timers do not follow a clock that is set, so none runs long.
		pause := time.Minute
		if failed != nil {
			pause = backoff.Next()
		} else {
			backoff.Reset()
		}
		if due := time.Until(schedule.Next(last)); due > 0 {
			pause = min(pause, due)
		}
		select {
		case <-time.After(pause):
		case <-s.Wake:
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *Service) saveScheduled(ctx context.Context) error {
	if _, err := s.save(ctx, s.Settings, s.Settings.S3.Enabled); err != nil {
		return err
	}
	if _, err := Prune(ctx, Folder(s.Settings.Dir), s.scheduled(), s.Settings.Retention); err != nil {
		log.Warnf("Cannot remove old snapshots: %v", err)
	}
	return nil
}

func (s *Service) uploadWaiting(ctx context.Context) error {
	for _, info := range s.Waiting(ctx) {
		if _, err := s.upload(ctx, s.Settings, info); err != nil {
			return err
		}
	}
	return nil
}

// Waiting lists the snapshots that have yet to reach S3.
func (s *Service) Waiting(ctx context.Context) (waiting []Info) {
	if !s.Settings.S3.Enabled {
		return nil
	}
	list, _ := Folder(s.Settings.Dir).List(ctx) // saving reports a folder that cannot be read
	for _, info := range list {
		if info.AwaitsUpload {
			waiting = append(waiting, info)
		}
	}
	return waiting
}

// Newest returns when the last snapshot of a series was taken, or of any if it is empty.
func (s *Service) Newest(ctx context.Context, series string) time.Time {
	list, _ := Folder(s.Settings.Dir).List(ctx)
	if series != "" {
		list = inSeries(list, series)
	}
	if len(list) == 0 {
		return time.Time{}
	}
	return list[len(list)-1].Created
}
