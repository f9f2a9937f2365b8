package snapshot

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"
)

const compressedSuffix = ".zst"

// Info describes a stored snapshot.
type Info struct {
	Name string `json:"name"`
	// Location is a path, or an s3:// URL.
	Location  string    `json:"location"`
	SizeBytes int64     `json:"sizeBytes"`
	Created   time.Time `json:"created"`
	// AwaitsUpload is set for a file that has yet to reach S3.
	AwaitsUpload bool `json:"awaitsUpload,omitempty"`
}

// Shelf is a place that holds snapshots.
type Shelf interface {
	// List returns them oldest first.
	List(context.Context) ([]Info, error)
	Remove(ctx context.Context, name string) error
}

// Series is the start that the names of one server's snapshots of one kind share.
func Series(name, node string) string { return name + "-" + node }

// Series returns the one that the snapshot is of.
func (i Info) Series() string {
	series, _, _ := parseName(i.Name)
	return series
}

// parseName splits SERIES-UNIXTIME. Other files are not ours to list or remove.
func parseName(name string) (series string, created time.Time, ok bool) {
	stem := strings.TrimSuffix(name, compressedSuffix)
	dash := strings.LastIndexByte(stem, '-')
	seconds, err := strconv.ParseUint(stem[dash+1:], 10, 36)
	if dash < 1 || err != nil || len(stem)-dash <= 10 || strings.HasPrefix(name, ".") || strings.Contains(name, "/") {
		return "", created, false
	}
	return stem[:dash], time.Unix(int64(seconds), 0), true
}

func oldestFirst(list []Info) []Info {
	slices.SortFunc(list, func(a, b Info) int { return cmp.Or(a.Created.Compare(b.Created), strings.Compare(a.Name, b.Name)) })
	return list
}

func inSeries(list []Info, wanted string) []Info {
	return slices.DeleteFunc(list, func(s Info) bool { return s.Series() != wanted })
}

// Prune removes all but the newest keep of a series. Zero keeps all.
func Prune(ctx context.Context, shelf Shelf, series string, keep int) (removed []Info, err error) {
	list, err := shelf.List(ctx)
	if list = inSeries(list, series); err != nil || keep == 0 || len(list) <= keep {
		return nil, err
	}
	for _, s := range list[:len(list)-keep] {
		if err := shelf.Remove(ctx, s.Name); err != nil {
			return removed, err
		}
		removed = append(removed, s)
	}
	return removed, nil
}
