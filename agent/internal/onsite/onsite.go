// Package onsite is the small, read-only API through which kubectl shows a
// node's own pods and their logs, with no server.
package onsite

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/pkg/version"
)

// View serves one node's pods.
type View struct {
	Node  string
	Pods  func() []*corev1.Pod
	Table func([]corev1.Pod) (*metav1.Table, error)
	// Runtime is the CRI socket.
	Runtime string
}

// Handler returns the API.
func (v View) Handler() http.Handler {
	mux := http.NewServeMux()
	constant := func(path string, value any) {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) { write(w, http.StatusOK, value) })
	}
	constant("/version", version.Get())
	constant("/api", metav1.APIVersions{Versions: []string{"v1"}})
	constant("/apis", metav1.APIGroupList{})
	constant("/api/v1", metav1.APIResourceList{GroupVersion: "v1", APIResources: []metav1.APIResource{
		{Name: "pods", SingularName: "pod", ShortNames: []string{"po"}, Categories: []string{"all"}, Kind: "Pod", Namespaced: true, Verbs: []string{"get", "list"}},
	}})
	handle := func(path string, serve func(http.ResponseWriter, *http.Request) error) {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			var refusal apierrors.APIStatus
			if err := serve(w, r); err != nil {
				if !errors.As(err, &refusal) {
					refusal = apierrors.NewBadRequest(err.Error())
				}
				status := refusal.Status()
				status.TypeMeta = kind("Status")
				write(w, int(status.Code), status)
			}
		})
	}
	handle("GET /api/v1/pods", v.list)
	handle("GET /api/v1/namespaces/{namespace}/pods", v.list)
	handle("GET /api/v1/namespaces/{namespace}/pods/{name}", v.get)
	handle("GET /api/v1/namespaces/{namespace}/pods/{name}/log", v.logs)
	handle("/", func(http.ResponseWriter, *http.Request) error { return v.refusal() })
	return mux
}

func (v View) refusal() error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusMethodNotAllowed, Reason: metav1.StatusReasonMethodNotAllowed,
		Message: fmt.Sprintf("the local view of node %s is read-only, and has only its pods and their logs; anything else needs a server", v.Node),
	}}
}

func (v View) list(w http.ResponseWriter, r *http.Request) error {
	if r.FormValue("watch") != "" {
		return v.refusal()
	}
	byLabel, errLabel := labels.Parse(r.FormValue("labelSelector"))
	byField, errField := fields.ParseSelector(r.FormValue("fieldSelector"))
	if err := errors.Join(errLabel, errField); err != nil {
		return err
	}
	list := &corev1.PodList{TypeMeta: kind("PodList"), Items: []corev1.Pod{}}
	for _, pod := range v.Pods() {
		set := fields.Set{"metadata.name": pod.Name, "metadata.namespace": pod.Namespace, "spec.nodeName": pod.Spec.NodeName, "status.phase": string(pod.Status.Phase)}
		if slices.Contains([]string{"", pod.Namespace}, r.PathValue("namespace")) && byLabel.Matches(labels.Set(pod.Labels)) && byField.Matches(set) {
			list.Items = append(list.Items, *pod)
		}
	}
	return v.show(w, r, list, list.Items)
}

func (v View) get(w http.ResponseWriter, r *http.Request) error {
	pod, err := v.find(r)
	if err != nil {
		return err
	}
	return v.show(w, r, pod, []corev1.Pod{*pod})
}

func (v View) find(r *http.Request) (*corev1.Pod, error) {
	for _, pod := range v.Pods() {
		if pod.Namespace == r.PathValue("namespace") && pod.Name == r.PathValue("name") {
			return pod, nil
		}
	}
	return nil, apierrors.NewNotFound(corev1.Resource("pods"), r.PathValue("name"))
}

// show writes object, or the table of pods if the client prefers one.
func (v View) show(w http.ResponseWriter, r *http.Request, object any, pods []corev1.Pod) error {
	if strings.Contains(r.Header.Get("Accept"), "as=Table") {
		table, err := v.Table(pods)
		if err != nil {
			return err
		}
		table.Kind, table.APIVersion = "Table", metav1.SchemeGroupVersion.String()
		for i := range table.Rows {
			table.Rows[i].Object = runtime.RawExtension{Object: &pods[i]}
		}
		object = table
	}
	write(w, http.StatusOK, object)
	return nil
}

func kind(name string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: name} }

func write(w http.ResponseWriter, code int, value any) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value)
}
