//! Settings that have TRL's name, and another meaning there.

use serde_json::Value;

use crate::config::given::Given;
use crate::config::value::Values;

/// A sentence for each that bears on this run, however it was given. `values` has every setting, resolved.
pub fn differing_meanings(given: &Given, values: &Values) -> Vec<String> {
    let number = |name: &str| values.get(name).and_then(Value::as_f64).unwrap_or(0.0);
    let is = |name: &str, choice: &str| values.get(name).is_some_and(|value| value == choice);
    let mut sentences = Vec::new();

    let minibatches = (number("steps_per_generation") / number("gradient_accumulation_steps")).max(1.0);
    let updates = number("num_iterations") * minibatches;
    if updates > 1.0 {
        let steps = number("max_steps");
        let cause = if minibatches > 1.0 { "steps_per_generation" } else { "num_iterations" };
        let mut sentence = format!(
            "with [[{cause}={}]], a step here is a batch of samples and all its updates; \
             TRL counts each update as a step, in its schedule too",
            number(cause)
        );
        if steps > 0.0 {
            let batches = (steps / updates).ceil();
            sentence += &format!(", so its {steps} steps are [[max_steps={batches}]] here");
        }
        sentences.push(sentence);
    }

    if let Some(name) = given.as_typed("optim").filter(|name| name.contains("8bit") || name.contains("paged"))
    {
        sentences.push(format!(
            "[[optim={name}]] runs as plain AdamW here, whose state is in float32 and not paged"
        ));
    }

    if number("label_smoothing") > 0.0 {
        sentences.push(
            "[[label_smoothing]] smooths the sigmoid loss here; TRL 1.20's sigmoid loss ignores it".into(),
        );
    }

    let warms_up = number("warmup_steps") > 0.0 || number("warmup_ratio") > 0.0;
    if warms_up
        && given.as_typed("lr_scheduler_type").is_some_and(|name| name.eq_ignore_ascii_case("constant"))
    {
        sentences.push(
            "[[lr_scheduler_type=constant]] warms up here; TRL ignores the warm-up unless the type is constant_with_warmup"
                .into(),
        );
    }

    let has_usual_estimator = is("kl_estimator", "k3") && given.get("kl_estimator").is_none();
    // A β that is yet to be chosen will be above 0.
    let charges_kl = values.get("beta").and_then(Value::as_f64) != Some(0.0);
    if given.schema().owner == "grpo" && has_usual_estimator && charges_kl {
        sentences.push(
            "k3 is used as GRPO was published; TRL's `use_bias_correction_kl`, which is on by default, \
             gives it the gradient of [[kl_estimator=k2]]"
                .into(),
        );
    }
    sentences
}
