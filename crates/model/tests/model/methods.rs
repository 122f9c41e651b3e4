//! One step of each real trainer on a fixed batch, against PyTorch's or TRL's losses and gradients.

use pistar_kernels::Cpu;
use pistar_methods::loss::ClipRange;
use pistar_methods::reward_model::RewardModel;
use pistar_methods::*;
use pistar_methods::{Episodes, SingleTurn, Turn};
use pistar_model::{AdapterConfig, CausalModel, Checkpoint, Limits, Loader, NamedTensors, Role, ScalarModel};
use serde_json::Value;

use crate::support::*;

const GRADIENT_TOLERANCE: f64 = 1e-5;

/// A real model that replays a fixed rollout in place of sampling, and keeps the gradient that a trainer gave it.
struct Replay<M> {
    model: M,
    episodes: Vec<Value>,
    gradients: NamedTensors,
}

impl<M> Replay<M> {
    fn new(model: M, batch: &Value) -> Self {
        let episodes = batch["episodes"].as_array().cloned().unwrap_or_default();
        Self { model, episodes, gradients: NamedTensors::new() }
    }
}

macro_rules! records_gradients {
    ($model:ty) => {
        impl Learner for Replay<$model> {
            fn gradient_norm(&mut self) -> Result<f64> {
                self.gradients = self.model.gradients().unwrap();
                self.model.gradient_norm()
            }

            fn step(&mut self, update: Update) -> Result<()> {
                self.model.step(update)
            }

            fn discard_gradient(&mut self) {
                panic!("the update was not finite");
            }
        }
    };
}

records_gradients!(CausalModel<Cpu>);
records_gradients!(ScalarModel<Cpu>);

impl LanguageModel for Replay<CausalModel<Cpu>> {
    fn play(&self, requests: &[SampleRequest], _: Sampling, _: &mut dyn Episodes) -> Result<Vec<Vec<Turn>>> {
        assert_eq!(requests.len(), self.episodes.len());
        let replay = |(request, episode): (&SampleRequest, &Value)| {
            assert_eq!(request.prompt, tokens(&episode["prompt"]));
            let (tokens, log_probs) = (tokens(&episode["response"]), numbers(&episode["old_log_probs"]));
            vec![Turn::Policy(Response { tokens, log_probs, ended: episode["ended"] == true })]
        };
        Ok(requests.iter().zip(&self.episodes).map(replay).collect())
    }

    fn log_probs(&self, sequences: &[&Sequence], temperature: f64) -> Result<PerToken> {
        self.model.log_probs(sequences, temperature)
    }
}

impl Policy for Replay<CausalModel<Cpu>> {
    fn learn_tokens(
        &mut self,
        sequences: &[&Sequence],
        temperature: f64,
        loss: TokenLoss<TokenScore>,
    ) -> Result<()> {
        self.model.learn_tokens(sequences, temperature, loss)
    }

    fn learn_groups(&mut self, groups: &[&[Sequence]], temperature: f64, loss: GroupLoss) -> Result<()> {
        self.model.learn_groups(groups, temperature, loss)
    }
}

impl Critic for Replay<ScalarModel<Cpu>> {
    fn values(&self, _: &[&Sequence]) -> Result<PerToken> {
        Ok(self.episodes.iter().map(|episode| numbers(&episode["old_values"])).collect())
    }

    fn learn_values(&mut self, sequences: &[&Sequence], loss: TokenLoss<f64>) -> Result<()> {
        self.model.learn_values(sequences, loss)
    }
}

impl Scorer for Replay<ScalarModel<Cpu>> {
    fn scores(&self, sequences: &[&Sequence]) -> Result<Vec<f64>> {
        self.model.scores(sequences)
    }

    fn learn_scores(&mut self, groups: &[&[Sequence]], loss: TotalsLoss) -> Result<()> {
        self.model.learn_scores(groups, loss)
    }
}

struct ModelReward(ScalarModel<Cpu>, f64);

impl Reward for ModelReward {
    fn rewards(&self, trajectories: &[Trajectory]) -> Result<Rewards> {
        let sequences: Vec<Sequence> = trajectories.iter().map(Trajectory::sequence).collect();
        Ok(self.0.scores(&all(&sequences))?.into())
    }

    fn center(&self) -> f64 {
        self.1
    }
}

struct FixedRewards(Vec<f64>);

impl Reward for FixedRewards {
    fn rewards(&self, _: &[Trajectory]) -> Result<Rewards> {
        Ok(self.0.clone().into())
    }
}

fn prompts(batch: &Value, group: usize) -> Vec<Prompt> {
    let firsts = items(&batch["episodes"]).iter().step_by(group);
    firsts.enumerate().map(|(id, episode)| Prompt { id, tokens: tokens(&episode["prompt"]) }).collect()
}

fn policy_and_reference(batch: &Value) -> (Replay<CausalModel<Cpu>>, CausalModel<Cpu>) {
    let cpu = Cpu::new();
    let policy = Replay::new(causal(&cpu, "gpt2", Role::Trained, budget(24)), batch);
    (policy, causal(&cpu, "gpt2-reference", Role::Frozen, Limits::default()))
}

#[track_caller]
fn assert_metric(report: &StepReport, name: &str, expected: &Value) {
    assert_close(name, &[report.metrics[name]], &[number(expected)], 1e-5);
}

#[test]
fn a_reward_model_step_matches_pytorch() {
    let expected = json("gpt2-reward/expected/pairs.json");
    let pair = |row: &Value| {
        let [chosen, rejected] =
            ["chosen", "rejected"].map(|side| Sequence::from_response(&[], &tokens(&row[side])));
        let preference = if row["tie"] == true {
            Preference::Tie
        } else {
            Preference::Chosen { margin: number(&row["margin"]) }
        };
        Ranking::pair(chosen, rejected, preference)
    };
    let pairs: Vec<Ranking> = items(&expected["pairs"]).iter().map(pair).collect();
    let mut scorer = Replay::new(scalar(&Cpu::new(), budget(24)), &expected);
    for (pair, row) in pairs.iter().zip(items(&expected["pairs"])) {
        assert_close(
            "scores",
            &scorer.scores(&all(&pair.responses)).unwrap(),
            &numbers(&row["scores"]),
            1e-5,
        );
    }
    let method =
        RewardModel { scorer: &mut scorer, rankings: &pairs, held_out: &[], settings: Default::default() };
    let report = run(method, plan(1, pairs.len()));
    assert_metric(&report, "loss", &expected["loss"]);
    assert_tensors_close(
        &scorer.gradients,
        &tensors("gpt2-reward/expected/gradients.safetensors"),
        GRADIENT_TOLERANCE,
    );
}

#[test]
fn a_ppo_update_matches_pytorch() {
    let expected = json("ppo/update.json");
    let setting = |name: &str| number(&expected["settings"][name]);
    let settings = ppo::Settings {
        beta: setting("beta"),
        gamma: setting("gamma"),
        lambda: setting("lam"),
        clip_range: setting("cliprange"),
        value_clip_range: Some(setting("cliprange_value")),
        missing_end_penalty: setting("missing_eos_penalty"),
        sampling: Sampling { temperature: setting("temperature"), max_tokens: 32 },
        epochs: 1,
        ..ppo::Settings::new(32)
    };
    let (cpu, prompts) = (Cpu::new(), prompts(&expected, 1));
    let (mut policy, reference) = policy_and_reference(&expected);
    let mut critic =
        Replay::new(scalar(&cpu, budget(24)).with_value_offset(setting("reward_mean")), &expected);
    let reward = ModelReward(scalar(&cpu, Limits::default()), setting("reward_mean"));
    let method = ppo::Ppo {
        environment: &SingleTurn,
        policy: &mut policy,
        reference: Some(&reference),
        reward: &reward,
        critic: &mut critic,
        prompts: &prompts,
        held_out: &[],
        pretraining_text: &[],
        settings,
    };
    let report = run(method, plan(1, prompts.len()));

    assert_metric(&report, "loss/policy_avg", &expected["policy_loss"]);
    assert_metric(&report, "loss/value_avg", &expected["value_loss"]);
    assert!(report.metrics["policy/clipfrac_avg"] > 0.0 && report.metrics["val/clipfrac_avg"] > 0.0);
    assert_tensors_close(&policy.gradients, &tensors("ppo/policy-gradients.safetensors"), GRADIENT_TOLERANCE);
    assert_tensors_close(&critic.gradients, &tensors("ppo/critic-gradients.safetensors"), GRADIENT_TOLERANCE);

    // The steps on the way, from the functions that the trainer calls.
    let episodes = items(&expected["episodes"]);
    let mut advantages = Vec::new();
    for (sample, episode) in report.samples.iter().zip(episodes) {
        assert_close("score", &[sample.reward.unwrap()], &[number(&episode["score"])], 1e-5);
        let old_log_probs = sample.trajectory.log_probs();
        let reference = reference
            .log_probs(&[&sample.trajectory.sequence()], settings.sampling.temperature)
            .unwrap()
            .remove(0);
        let penalty = if sample.trajectory.ended() { 0.0 } else { settings.missing_end_penalty };
        let kls = old_log_probs.iter().zip(reference).map(|(old, reference)| old - reference);
        let rewards = ppo::token_rewards(kls, settings.beta, sample.reward.unwrap() - reward.1 - penalty);
        assert_close("rewards", &rewards, &numbers(&episode["token_rewards"]), 1e-5);

        let values = numbers(&episode["old_values"]);
        let raw = advantage::gae(&rewards, &values, settings.gamma, settings.lambda);
        let returns: Vec<f64> = raw.iter().zip(values).map(|(advantage, value)| advantage + value).collect();
        assert_close("returns", &returns, &numbers(&episode["returns"]), 1e-5);
        advantages.extend(raw);
    }
    let batch: Moments = advantages.iter().copied().collect();
    let whitened: Vec<f64> = advantages.iter().map(|&raw| advantage::whitened(raw, batch)).collect();
    let expected: Vec<f64> = episodes.iter().flat_map(|episode| numbers(&episode["advantages"])).collect();
    assert_close("advantages", &whitened, &expected, 1e-5);
}

#[test]
fn dpo_matches_trl() {
    let expected = json("dpo/batch.json");
    let side =
        |row: &Value, side: &str| Sequence::from_response(&tokens(&row["prompt"]), &tokens(&row[side]));
    let pairs: Vec<Ranking> = items(&expected["pairs"])
        .iter()
        .map(|row| Ranking::pair(side(row, "chosen"), side(row, "rejected"), Preference::CHOSEN))
        .collect();
    let step = |settings: dpo::Settings| {
        let (mut policy, reference) = policy_and_reference(&expected);
        let method = dpo::Dpo {
            policy: &mut policy,
            reference: &reference,
            rankings: &pairs,
            held_out: &[],
            settings,
        };
        (run(method, plan(1, pairs.len())), policy.gradients)
    };

    let plain = dpo::Settings { beta: number(&expected["beta"]), ..dpo::Settings::default() };
    let (report, gradients) = step(plain);
    assert_metric(&report, "loss", &expected["loss"]);
    assert_tensors_close(&gradients, &tensors("dpo/gradients.safetensors"), GRADIENT_TOLERANCE);

    let variants = &expected["variants"];
    let label_smoothing = number(&variants["label_smoothing"]["settings"]["label_smoothing"]);
    for (name, settings) in [
        ("label_smoothing", dpo::Settings { loss: dpo::Loss::Sigmoid { label_smoothing }, ..plain }),
        ("ipo", dpo::Settings { loss: dpo::Loss::Ipo, ..plain }),
        (
            "sft",
            dpo::Settings { sft_weight: number(&variants["sft"]["settings"]["loss_weights"][1]), ..plain },
        ),
    ] {
        assert_metric(&step(settings).0, "loss", &variants[name]["loss"]);
    }
}

#[test]
fn kto_matches_trl() {
    let expected = json("kto/batch.json");
    let rated = |row: &Value| Rated {
        sequence: Sequence::from_response(&tokens(&row["prompt_ids"]), &tokens(&row["completion_ids"])),
        is_desirable: row["label"] == true,
    };
    let rows = Vec::from_iter(items(&expected["rows"]).iter().map(rated));
    let step = |reference_point| {
        let [beta, desirable_weight, undesirable_weight] = ["beta", "desirable_weight", "undesirable_weight"]
            .map(|name| number(&expected["settings"][name]));
        let settings = kto::Settings { beta, desirable_weight, undesirable_weight, reference_point };
        let (mut policy, reference) = policy_and_reference(&expected);
        let method = kto::Kto {
            policy: &mut policy,
            reference: &reference,
            rows: &rows,
            held_out: &[],
            max_length: 32,
            settings,
        };
        (run(method, Plan { shuffle: false, ..plan(1, rows.len()) }), policy.gradients)
    };

    let (report, gradients) = step(kto::ReferencePoint::Kl);
    assert_metric(&report, "kl", &expected["kl"]);
    assert_metric(&report, "loss", &expected["loss"]);
    assert_tensors_close(&gradients, &tensors("kto/gradients.safetensors"), GRADIENT_TOLERANCE);
    assert_metric(&step(kto::ReferencePoint::Zero).0, "loss", &expected["apo_zero_unpaired"]);
}

#[test]
fn grpo_as_published_and_with_each_option_matches_trl() {
    let expected = json("grpo/batch.json");
    let setting = |name: &str| number(&expected["settings"][name]);
    let (group, max_tokens) =
        (setting("num_generations") as usize, setting("max_completion_length") as usize);
    let prompts = prompts(&expected, group);
    let reward =
        FixedRewards(items(&expected["episodes"]).iter().map(|episode| number(&episode["reward"])).collect());
    let published = grpo::Settings {
        beta: setting("beta"),
        kl: grpo::KlPenalty::LossK3,
        sampling: Sampling { temperature: setting("temperature"), max_tokens },
        group,
        aggregation: grpo::Aggregation::PerSequence,
        clip_range: ClipRange { low: setting("epsilon"), high: setting("epsilon_high") },
        ..grpo::Settings::grpo(max_tokens)
    };
    let step = |settings| {
        let (mut policy, reference) = policy_and_reference(&expected);
        let method = grpo::Grpo {
            environment: &SingleTurn,
            policy: &mut policy,
            reference: Some(&reference),
            reward: &reward,
            prompts: &prompts,
            held_out: &[],
            settings,
        };
        (run(method, plan(1, reward.0.len())), policy.gradients)
    };

    let (report, gradients) = step(published);
    assert_metric(&report, "loss", &expected["loss"]);
    assert_tensors_close(&gradients, &tensors("grpo/gradients.safetensors"), GRADIENT_TOLERANCE);

    let variants = &expected["variants"];
    let changed = |name: &str, setting: &str| number(&variants[name]["settings"][setting]);
    let dapo = grpo::Settings { aggregation: grpo::Aggregation::PerToken, ..published };
    let dr_grpo = grpo::Settings { aggregation: grpo::Aggregation::Constant, ..published };
    let entropy = grpo::Settings { entropy_bonus: changed("entropy", "entropy_coef"), ..published };
    for (name, settings) in [("dapo", dapo), ("dr_grpo", dr_grpo), ("entropy", entropy)] {
        assert_metric(&step(settings).0, "loss", &variants[name]["loss"]);
    }

    let clip_range = ClipRange { low: changed("gspo", "epsilon"), high: changed("gspo", "epsilon_high") };
    let gspo = grpo::Settings { ratio_level: grpo::RatioLevel::Sequence, clip_range, ..published };
    let clip_range = ClipRange { high: changed("cispo", "epsilon_high"), ..published.clip_range };
    let cispo = grpo::Settings { clipping: grpo::Clipping::Weight, clip_range, ..dapo };
    let masked = grpo::Settings { mask_truncated: true, ..dapo };
    for (name, settings) in [("gspo", gspo), ("cispo", cispo), ("masked", masked)] {
        let (report, gradients) = step(settings);
        assert!(report.metrics["policy/clipfrac_avg"] > 0.0, "{name}");
        assert_metric(&report, "loss", &variants[name]["loss"]);
        let theirs = tensors(&format!("grpo/{name}-gradients.safetensors"));
        assert_tensors_close(&gradients, &theirs, GRADIENT_TOLERANCE);
    }
}

#[test]
fn the_divergence_from_a_teacher_matches_pytorch() {
    let expected = json("distill/batch.json");
    let sequences = sequences(&expected);
    let weight = 1.0 / sequences.iter().map(Sequence::trained_count).sum::<usize>() as f64;
    for (cpu, limits) in every_cpu().flat_map(|cpu| [(cpu.clone(), budget(5)), (cpu, budget(500))]) {
        let mut student = causal(&cpu, "gpt2", Role::Trained, limits);
        let teacher = causal(&cpu, "llama", Role::Frozen, Limits::default());
        let kls =
            student.learn_from(&teacher, &all(&sequences), number(&expected["temperature"]), weight).unwrap();
        for (got, row) in kls.iter().zip(items(&expected["sequences"])) {
            assert_close("kl", got, &numbers(&row["kl"]), 1e-5);
        }
        assert_tensors_close(
            &student.gradients().unwrap(),
            &tensors("distill/gradients.safetensors"),
            GRADIENT_TOLERANCE,
        );
    }
}

/// With 53 tokens or 56, in either role. The KL is worked out from the two models as they are stored.
#[test]
fn a_resized_teacher_loses_its_last_tokens_or_gains_ones_of_its_mean_logit() {
    let loader = Loader::new(Cpu::new(), Limits::default());
    let narrow = || Checkpoint::open(&fixture("llama-tied")).unwrap();
    let wide = || {
        let adapter = AdapterConfig::read(&fixture("lora/resized-tables")).unwrap().unwrap();
        Checkpoint::open(&fixture("qwen2")).unwrap().with_adapter(adapter).unwrap()
    };
    let next_token = |checkpoint: &Checkpoint| {
        let tokens = 0..checkpoint.config.architecture.vocabulary as u32;
        let sequences = Vec::from_iter(tokens.map(|token| Sequence::from_response(&[3, 1, 4], &[token])));
        let model = loader.language_model(checkpoint, Role::Frozen, vec![]).unwrap();
        model.log_probs(&all(&sequences), 1.0).unwrap().concat()
    };
    for (student, mut teacher) in [(narrow(), wide()), (wide(), narrow())] {
        let ours = next_token(&student);
        let mut theirs = next_token(&teacher);
        theirs.resize(ours.len(), theirs.iter().sum::<f64>() / theirs.len() as f64);
        let normaliser = theirs.iter().map(|logit| logit.exp()).sum::<f64>().ln();
        let kl: f64 = ours.iter().zip(&theirs).map(|(p, q)| p.exp() * (p - q + normaliser)).sum();

        // The same base at its own size must not lend the teacher its tables.
        let _unresized = loader.language_model(&teacher, Role::Frozen, vec![]).unwrap();
        teacher.resize_vocabulary(ours.len()).unwrap();
        let teacher = loader.language_model(&teacher, Role::Frozen, vec![]).unwrap();
        let mut student = loader.language_model(&student, Role::Trained, vec![]).unwrap();
        let kls =
            student.learn_from(&teacher, &[&Sequence::from_response(&[3, 1, 4], &[0])], 1.0, 1.0).unwrap();
        assert_close("kl", &kls[0], &[kl], 2e-5);
    }
}

#[test]
fn equal_rewards_leave_a_new_policy_untouched() {
    let cpu = Cpu::new();
    let mut policy = causal(&cpu, "llama", Role::Trained, Limits::default());
    let (reference, before) =
        (causal(&cpu, "llama", Role::Frozen, Limits::default()), policy.weights().unwrap());
    let (prompts, reward) = ([Prompt { id: 0, tokens: vec![3, 1, 4] }], FixedRewards(vec![0.1; 8]));
    let settings = grpo::Settings::grpo(20);
    let method = grpo::Grpo {
        environment: &SingleTurn,
        policy: &mut policy,
        reference: Some(&reference),
        reward: &reward,
        prompts: &prompts,
        held_out: &[],
        settings,
    };
    run(method, Plan { schedule: Schedule::constant(0.1), ..plan(3, 8) });
    assert_eq!(policy.weights().unwrap(), before);
}
