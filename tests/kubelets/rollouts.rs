//! The recipe of `examples/rollout.yaml`, under real kubelets. `cargo xtask bench rollouts` has the clouds' timings.

use std::time::Duration;

use nodepulse_lab::{
    objects::Edit,
    rollouts::{Case, Hook, Scenario, Timing},
};
use serde_json::{Value, json};

#[test]
fn with_the_recipe_a_rollout_and_a_drain_lose_no_request_behind_two_balancers() {
    // Without a hook, a pod must end before the slower one has noticed, however long kubelet takes to end it.
    let balancers = [500, 3000].map(|millis| Timing { interval: Duration::from_millis(millis), threshold: 2 });
    let cases = [Hook::Wait, Hook::None].map(|hook| Case { balancers: &balancers, hook });
    let quicker = |deployment: Value| {
        let mut deployment = deployment.with("spec.minReadySeconds", 9);
        // A hook that does not get its answer from the agent must lose requests here.
        let variables = deployment["spec"]["template"]["spec"]["containers"][0]["env"].as_array_mut().unwrap();
        variables.push(json!({ "name": "NODEPULSE_FALLBACK", "value": "0s" }));
        deployment
    };
    let mut scenario = Scenario::start(&cases, quicker);
    let events = [scenario.roll_out(), scenario.drain()];
    // kubelet makes such an Event of a hook that cannot start, or runs into its timeout.
    assert_eq!(scenario.kubernetes.kubectl("get events -o name --field-selector reason=FailedPreStopHook"), "");
    for outcomes in events {
        println!("{outcomes:?}");
        let [with_recipe, without_hook] = outcomes[..] else { panic!("one outcome for each case") };
        assert!(without_hook.failed > 0, "the event must hurt");
        assert_eq!(with_recipe.failed, 0, "of {}", with_recipe.sent);
    }
}
