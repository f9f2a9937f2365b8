package hub

import (
	"bytes"
	"errors"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

// object is an API object. Once in the hub it never changes, so it can be
// shared without a lock.
type object interface {
	runtime.Object
	metav1.Object
}

func clone[T object](o T) T { return o.DeepCopyObject().(T) }

func nameOf(namespace, name string) string { return strings.TrimPrefix(namespace+"/"+name, "/") }

// adopt readies an object from the server for the hub.
func adopt(decoded runtime.Object) (object, error) {
	o, ok := decoded.(object)
	if !ok {
		return nil, errors.New("not an API object")
	}
	o.SetManagedFields(nil)
	return o, setKind(o)
}

// setKind gives o what decoding took from it, and encoding needs.
func setKind(o runtime.Object) error {
	kinds, _, err := scheme.Scheme.ObjectKinds(o)
	if err == nil {
		o.GetObjectKind().SetGroupVersionKind(kinds[0])
	}
	return err
}

// sameContent compares all but the resource version.
func sameContent(a, b object) bool {
	if a == nil || b == nil || a == b {
		return a == b
	}
	b = clone(b)
	b.SetResourceVersion(a.GetResourceVersion())
	return equality.Semantic.DeepEqual(a, b)
}

// format is the only one that the hub speaks. Its clients are all client-go,
// which goes by the Content-Type.
func format() runtime.SerializerInfo {
	info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	return info
}

func encode(o runtime.Object) []byte {
	var buffer bytes.Buffer
	_ = format().Serializer.Encode(o, &buffer) // every type of the scheme has a protobuf form
	return buffer.Bytes()
}

func decode(data []byte) (object, error) {
	decoded, _, err := scheme.Codecs.UniversalDeserializer().Decode(data, nil, nil)
	if err != nil {
		return nil, err
	}
	return adopt(decoded)
}

// reply is a whole answer to a request.
type reply struct {
	code   int
	header http.Header
	body   []byte
}

func replyWith(code int, o runtime.Object) *reply {
	return &reply{code, http.Header{"Content-Type": {runtime.ContentTypeProtobuf}}, encode(o)}
}

func replyError(err error) *reply {
	var known apierrors.APIStatus
	if !errors.As(err, &known) {
		known = apierrors.NewBadRequest(err.Error())
	}
	status := known.Status()
	status.Kind, status.APIVersion = "Status", "v1"
	return replyWith(int(status.Code), &status)
}

func (r *reply) write(w http.ResponseWriter) {
	for _, name := range []string{"Content-Type", "Retry-After"} {
		w.Header()[name] = r.header[name]
	}
	w.WriteHeader(r.code)
	_, _ = w.Write(r.body)
}
