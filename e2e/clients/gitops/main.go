// Command gitops says how Flux and Argo CD judge Kubernetes objects.
//
//	gitops HEALTH_SCRIPT < objects.json
//
// It prints a line for each object: the verdict of kstatus, the library that Flux waits with, and
// that of the script, in the Lua interpreter that Argo CD embeds.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"

	lua "github.com/yuin/gopher-lua"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: gitops HEALTH_SCRIPT < objects.json")
	}
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var object unstructured.Unstructured
		must(input.Decode(&object))
		flux, err := status.Compute(&object)
		must(err)
		fmt.Println(flux.Status, argo(os.Args[1], object.Object))
	}
}

// Argo CD gives a script the object as obj, and by default no string or math library.
func argo(script string, object map[string]any) lua.LValue {
	state := lua.NewState(lua.Options{SkipOpenLibs: true})
	defer state.Close()
	lua.OpenBase(state)
	state.SetGlobal("obj", toLua(state, object))
	must(state.DoString(script))
	return state.GetField(state.Get(-1), "status")
}

func toLua(state *lua.LState, value any) lua.LValue {
	table := state.NewTable()
	switch value := value.(type) {
	case map[string]any:
		for key, item := range value {
			table.RawSetString(key, toLua(state, item))
		}
	case []any:
		for _, item := range value {
			table.Append(toLua(state, item))
		}
	case string:
		return lua.LString(value)
	case bool:
		return lua.LBool(value)
	case int64:
		return lua.LNumber(value)
	case float64:
		return lua.LNumber(value)
	default:
		return lua.LNil
	}
	return table
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
