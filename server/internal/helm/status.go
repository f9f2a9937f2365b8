package helm

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"skerry/server/internal/addon"
)

const maxMessage = 2000

// report stores a status with its two conditions: Ready, and k3s's Failed.
func (c *controller) report(ctx context.Context, chart *helmChart, status chartStatus, reason string, failure error) error {
	var message string
	if failure != nil {
		message = strings.ToValidUTF8(failure.Error()[:min(len(failure.Error()), maxMessage)], "")
	}
	status.Conditions = slices.Clone(chart.Status.Conditions)
	for _, kind := range []string{"Ready", "Failed"} {
		condition := metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: message, ObservedGeneration: chart.Generation}
		if kind == "Ready" && reason == "Deployed" || kind == "Failed" && failure != nil {
			condition.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	if equality.Semantic.DeepEqual(status, chart.Status) {
		return nil
	}
	chart.Status = status
	return c.patch(ctx, chart, []operation{{"add", "/status", status}}, "status")
}

// setFinalizer changes nothing if others have changed the list meanwhile.
func (c *controller) setFinalizer(ctx context.Context, chart *helmChart, wanted bool) error {
	if slices.Contains(chart.Finalizers, finalizer) == wanted {
		return nil
	}
	next := slices.DeleteFunc(append([]string{}, chart.Finalizers...), func(f string) bool { return f == finalizer })
	if wanted {
		next = append(next, finalizer)
	}
	return c.patch(ctx, chart, []operation{{"test", "/metadata/finalizers", chart.Finalizers}, {"add", "/metadata/finalizers", next}})
}

type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

func (c *controller) patch(ctx context.Context, chart *helmChart, operations []operation, subresource ...string) error {
	body, err := json.Marshal(append([]operation{{"test", "/metadata/uid", chart.UID}}, operations...))
	if err == nil {
		_, err = c.Dynamic.Resource(resource("helmcharts")).Namespace(chart.Namespace).
			Patch(ctx, chart.Name, types.JSONPatchType, body, metav1.PatchOptions{FieldManager: addon.Manager}, subresource...)
	}
	return err
}
