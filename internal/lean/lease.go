package lean

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
)

// renewalHeader has, in a request, the lease's resource version and its new
// time in microseconds. In the answer it has the new resource version.
const renewalHeader = "Skerry-Renewal"

func writesLease(r *http.Request) bool {
	return r.Method == http.MethodPut && strings.HasPrefix(r.URL.Path, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/")
}

func codec() runtime.Serializer { return protobuf.NewSerializer(scheme.Scheme, scheme.Scheme) }

// decodeLease returns nil for anything but a lease in protobuf.
func decodeLease(data []byte) *coordinationv1.Lease {
	decoded, _ := runtime.Decode(codec(), data)
	lease, _ := decoded.(*coordinationv1.Lease)
	return lease
}

// reread reads a body, and leaves it to be read again.
func reread(body *io.ReadCloser) ([]byte, error) {
	defer (*body).Close()
	data, err := io.ReadAll(*body)
	*body = io.NopCloser(bytes.NewReader(data))
	return data, err
}

// writeLease sends the whole lease at first, after a failure, and if more than its time has changed.
func (t *Transport) writeLease(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set(offerHeader, version)
	body, err := reread(&req.Body)
	if err != nil {
		return nil, err
	}
	if last, next := t.lease.Swap(nil), decodeLease(body); onlyRenews(last, next) {
		return t.renew(req, next)
	}
	resp, err := t.Next.RoundTrip(req)
	if err != nil || resp.Header.Get(offerHeader) != version {
		return resp, err
	}
	if body, err = reread(&resp.Body); err != nil {
		return nil, err
	}
	t.lease.Store(decodeLease(body))
	return resp, nil
}

func onlyRenews(last, next *coordinationv1.Lease) bool {
	if last == nil || next == nil || next.Spec.RenewTime == nil {
		return false
	}
	renewed := *last
	renewed.Spec.RenewTime = next.Spec.RenewTime
	return equality.Semantic.DeepEqual(&renewed, next)
}

func (t *Transport) renew(req *http.Request, lease *coordinationv1.Lease) (*http.Response, error) {
	req.Body, req.GetBody, req.ContentLength = nil, nil, 0
	req.Header.Set(renewalHeader, fmt.Sprint(lease.ResourceVersion, " ", lease.Spec.RenewTime.UnixMicro()))
	resp, err := t.Next.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusNoContent {
		return resp, err
	}
	resp.Body.Close()
	lease.ResourceVersion = resp.Header.Get(renewalHeader)
	body, err := runtime.Encode(codec(), lease)
	if err != nil {
		return nil, err
	}
	t.lease.Store(lease)
	resp.Header.Set("Content-Type", runtime.ContentTypeProtobuf)
	resp.StatusCode, resp.ContentLength, resp.Body = http.StatusOK, int64(len(body)), io.NopCloser(bytes.NewReader(body))
	return resp, nil
}

// serveRenewal turns the short form into a patch by the same caller. Like the
// update that it stands for, that fails if the lease has changed meanwhile.
func serveRenewal(w http.ResponseWriter, r *http.Request, api http.Handler) {
	var from string
	var micros int64
	if _, err := fmt.Sscan(r.Header.Get(renewalHeader), &from, &micros); err != nil {
		http.Error(w, renewalHeader+" must have a resource version and a time", http.StatusBadRequest)
		return
	}
	type object = map[string]any
	patch, _ := json.Marshal(object{ // it has only a string and a time
		"metadata": object{"resourceVersion": from},
		"spec":     object{"renewTime": metav1.NewMicroTime(time.UnixMicro(micros))},
	})
	r = r.Clone(r.Context())
	r.Method, r.ContentLength, r.Body = http.MethodPatch, int64(len(patch)), io.NopCloser(bytes.NewReader(patch))
	r.Header.Set("Content-Type", string(types.MergePatchType))
	r.Header.Set("Accept", runtime.ContentTypeProtobuf)

	answer := recorder{header: http.Header{}, code: http.StatusOK}
	api.ServeHTTP(&answer, r)
	if lease := decodeLease(answer.Bytes()); lease != nil {
		w.Header().Set(renewalHeader, lease.ResourceVersion)
		w.WriteHeader(http.StatusNoContent)
		return
	}
	maps.Copy(w.Header(), answer.header)
	w.WriteHeader(answer.code)
	_, _ = answer.WriteTo(w)
}

// recorder keeps an answer.
type recorder struct {
	bytes.Buffer
	header http.Header
	code   int
}

func (r *recorder) Header() http.Header { return r.header }

func (r *recorder) WriteHeader(code int) { r.code = code }
