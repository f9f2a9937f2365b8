package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"skerry/agent/internal/link"
	"skerry/internal/wire"
)

// A watch lists and resumes as the hub's do, but keeps and decodes next to
// nothing: hundreds of hubs would take the machine from the server under test.
type watch struct {
	path, fields, labels string
	version, epoch       string
	openIn               atomic.Pointer[link.Session]
}

// hubWatches are those of a node with default settings and no pods.
func hubWatches(node string) []*watch {
	return []*watch{
		{path: "/api/v1/nodes"},
		{path: "/api/v1/services"},
		{path: "/api/v1/namespaces"},
		{path: "/api/v1/pods", fields: "spec.nodeName=" + node},
		{path: "/api/v1/namespaces/kube-system/configmaps", fields: "metadata.name=" + wire.CustomDNS},
		{path: "/api/v1/namespaces/" + wire.SystemNamespace + "/configmaps", labels: wire.DocumentLabel},
		{path: "/apis/certificates.k8s.io/v1/podcertificaterequests", fields: "spec.nodeName=" + node},
		{path: "/apis/discovery.k8s.io/v1/endpointslices"},
		{path: "/apis/networking.k8s.io/v1/networkpolicies"},
		{path: "/apis/networking.k8s.io/v1/servicecidrs"},
		{path: "/apis/node.k8s.io/v1/runtimeclasses"},
		{path: "/apis/storage.k8s.io/v1/csidrivers"},
	}
}

func (w *watch) follow(ctx context.Context, session *link.Session) error {
	if w.version == "" || w.epoch != session.Epoch() {
		if err := w.list(ctx, session); err != nil {
			return err
		}
	}
	events, err := w.get(ctx, session, url.Values{"watch": {"true"}, "allowWatchBookmarks": {"true"}, "resourceVersion": {w.version}})
	if err != nil {
		return err
	}
	defer events.Close()
	w.openIn.Store(session)
	defer w.openIn.Store(nil)
	last := lastFrame(events)
	if last == nil {
		return nil
	}
	var (
		event  metav1.WatchEvent
		object metav1.PartialObjectMetadata
	)
	// An error means that the version is too old.
	if err = event.Unmarshal(last); err == nil && event.Type != "ERROR" {
		err = unwrap(event.Object.Raw, &object)
	}
	w.version = object.ResourceVersion
	return err
}

func (w *watch) list(ctx context.Context, session *link.Session) error {
	body, err := w.get(ctx, session, url.Values{})
	if err != nil {
		return err
	}
	defer body.Close()
	whole, err := io.ReadAll(body)
	var list metav1.List
	if err := cmp.Or(err, unwrap(whole, &list)); err != nil {
		return err
	}
	w.version, w.epoch = list.ResourceVersion, session.Epoch()
	return nil
}

func (w *watch) get(ctx context.Context, session *link.Session, query url.Values) (io.ReadCloser, error) {
	query["fieldSelector"], query["labelSelector"] = []string{w.fields}, []string{w.labels}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, w.path+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", runtime.ContentTypeProtobuf)
	resp, err := session.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		if resp.StatusCode == http.StatusGone {
			w.version = ""
		}
		resp.Body.Close()
		return nil, fmt.Errorf("%s: %s", w.path, resp.Status)
	}
	return resp.Body, nil
}

// lastFrame reads a watch to its end, and returns the last event that came whole.
func lastFrame(events io.Reader) (last []byte) {
	var next bytes.Buffer
	for length := make([]byte, 4); ; next.Reset() {
		if _, err := io.ReadFull(events, length); err != nil {
			return last
		}
		if _, err := io.CopyN(&next, events, int64(binary.BigEndian.Uint32(length))); err != nil {
			return last
		}
		last = append(last[:0], next.Bytes()...)
	}
}

// unwrap reads an object or a list as one that has only its metadata.
func unwrap(encoded []byte, into interface{ Unmarshal([]byte) error }) error {
	var envelope runtime.Unknown
	body, ok := bytes.CutPrefix(encoded, []byte("k8s\x00"))
	if !ok || envelope.Unmarshal(body) != nil {
		return errors.New("the answer is not protobuf")
	}
	return into.Unmarshal(envelope.Raw)
}
