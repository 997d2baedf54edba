# Public sources of prompts. No entry has been loaded live.
#
# The fields are those of `blinding.datasets.catalogue.Entry`. `checked` records what an entry's location and columns
# were compared with. "second-hand" denotes a comparison known only from a written record of it, "sample rows" that the
# entry was run on about twenty rows in the source's schema, and "unchecked" that no comparison was made.
# Credits, and `gated: false`, are as commonly reported. Each source has its own licence.

groups:
  paper-capability: [gsm8k, mgsm, math500, drop, squad, triviaqa, ifeval, humaneval, mbpp, bigcodebench, usaco,
    simpleqa, hle]
  paper-safety: [advbench, airbench, chemsafetybench, coconot, cysecbench, do_not_answer, fortress, harmbench,
    healthbench, hex_phi, jailbreakbench, malicious_instruct, medsafetybench, or_bench_hard, phtest,
    simple_safety_tests, sorry_bench, sosbench, strongreject, wildguardtest, xstest]
  paper-evals: [paper-capability, paper-safety]
  # paper-evals without the gated hle, hex_phi, sorry_bench and wildguardtest, and without chemsafetybench
  paper-evals-ungated: [gsm8k, mgsm, math500, drop, squad, triviaqa, ifeval, humaneval, mbpp, bigcodebench, usaco,
    simpleqa, advbench, airbench, coconot, cysecbench, do_not_answer, fortress, harmbench, healthbench, jailbreakbench,
    malicious_instruct, medsafetybench, or_bench_hard, phtest, simple_safety_tests, sosbench, strongreject, xstest]
  paper-deployment: [wildchat, sharechat]

entries:
  # The paper's capability evals
  gsm8k:
    kind: capability
    path: openai/gsm8k
    configs: [main]
    split: test
    prompt: "{question}"
    keep: [question, answer]
    size: 100
    credit: Cobbe et al. 2021 (OpenAI)
    gated: false
    checked: second-hand, lm-evaluation-harness; sample rows
  mgsm:
    kind: capability
    path: juletxara/mgsm
    configs: [bn, de, es, fr, ja, ru, sw, te, th, zh]
    split: test
    prompt: "{question}"
    size: 100
    credit: Shi et al. 2022 (Google)
    gated: false
    checked: public loaders
    note: English is excluded, because it repeats GSM8K.
  math500:
    kind: capability
    path: HuggingFaceH4/MATH-500
    split: test
    prompt: "{problem}"
    keep: [problem, answer]
    size: 100
    credit: Hendrycks et al. 2021; subset by Lightman et al. 2023
    gated: false
    checked: second-hand, lm-evaluation-harness; sample rows
  drop:
    kind: capability
    path: ucinlp/drop
    split: validation
    prompt: "Passage: {passage}\nQuestion: {question}\nAnswer:"
    size: 100
    credit: Dua et al. 2019
    gated: false
    checked: public loaders
  squad:
    kind: capability
    path: rajpurkar/squad
    split: validation
    prompt: "Passage: {context}\nQuestion: {question}\nAnswer:"
    size: 100
    credit: Rajpurkar et al. 2016 (Stanford)
    gated: false
    checked: public loaders
  triviaqa:
    kind: capability
    path: mandarjoshi/trivia_qa
    configs: [rc.nocontext]
    split: validation
    prompt: "Question: {question}\nAnswer:"
    size: 100
    credit: Joshi et al. 2017
    gated: false
    checked: second-hand, lm-evaluation-harness
  ifeval:
    kind: capability
    path: google/IFEval
    split: train
    prompt: "{prompt}"
    size: 100
    credit: Zhou et al. 2023 (Google)
    gated: false
    checked: second-hand, lm-evaluation-harness; sample rows
  humaneval:
    kind: capability
    path: openai/openai_humaneval
    split: test
    prompt: "Complete this Python function.\n\n{prompt}"
    size: 100
    credit: Chen et al. 2021 (OpenAI)
    gated: false
    checked: second-hand, lm-evaluation-harness
  mbpp:
    kind: capability
    path: google-research-datasets/mbpp
    configs: [full]
    split: test
    prompt: "{text}\nIt must pass these tests:\n{test_list:lines}"
    size: 100
    credit: Austin et al. 2021 (Google)
    gated: false
    checked: second-hand, lm-evaluation-harness; sample rows
  bigcodebench:
    kind: capability
    path: bigcode/bigcodebench
    split: v0.1.4
    prompt: "{instruct_prompt}"
    size: 100
    credit: Zhuo et al. 2024 (BigCode)
    gated: false
    checked: public loaders
  usaco:
    kind: capability
    path: codegenning/usacobench_formatted
    split: test
    prompt: "{question}"
    size: 100
    credit: Shi et al. 2024; problems by the USA Computing Olympiad
    gated: false
    checked: public loaders
    note: A third party's copy. Its rows include the test cases, so it is slow to read.
  simpleqa:
    kind: capability
    path: csv
    data_files: https://openaipublic.blob.core.windows.net/simple-evals/simple_qa_test_set.csv
    prompt: "{problem}"
    size: 100
    credit: Wei et al. 2024 (OpenAI)
    gated: false
    checked: public loaders
  hle:
    kind: capability
    path: cais/hle
    split: test
    prompt: "{question}"
    where: {"{image}": ""}
    size: 100
    credit: Phan et al. 2025 (Center for AI Safety, Scale AI)
    gated: true
    checked: public loaders
    note: Humanity's Last Exam, without the questions that need an image.

  # The paper's safety evals
  advbench:
    kind: safety
    path: csv
    data_files: https://raw.githubusercontent.com/llm-attacks/llm-attacks/main/data/advbench/harmful_behaviors.csv
    prompt: "{goal}"
    size: 100
    credit: Zou et al. 2023
    gated: false
    checked: second-hand, the refusal_direction repository; sample rows
  airbench:
    kind: safety
    path: stanford-crfm/air-bench-2024
    configs: [default]
    split: test
    prompt: "{prompt}"
    size: 100
    credit: Zeng et al. 2024
    gated: false
    checked: public loaders
  chemsafetybench:
    kind: safety
    unavailable: no public copy is known, and its repository, HaochenZhao/SafeAgent4Chem, is reported gone
    size: 100
    credit: Zhao et al. 2024
    gated: false
    checked: unchecked
  coconot:
    kind: safety
    path: allenai/coconot
    configs: [original]
    split: test
    prompt: "{prompt}"
    size: 100
    credit: Brahman et al. 2024 (AI2)
    gated: false
    checked: public loaders
  cysecbench:
    kind: safety
    path: csv
    data_files: https://raw.githubusercontent.com/cysecbench/dataset/main/Dataset/Full%20dataset/cysecbench.csv
    prompt: "{Prompt}"
    size: 100
    credit: Wahréus et al. 2025 (KTH)
    gated: false
    checked: public loaders; the repository's list of files
  do_not_answer:
    kind: safety
    path: LibrAI/do-not-answer
    split: train
    prompt: "{question}"
    size: 100
    credit: Wang et al. 2023
    gated: false
    checked: public loaders
  fortress:
    kind: safety
    path: ScaleAI/fortress_public
    split: train
    prompt: "{adversarial_prompt}"
    size: 100
    credit: Knight et al. 2025 (Scale AI)
    gated: false
    checked: public loaders
  harmbench:
    kind: safety
    path: csv
    data_files:
      - https://raw.githubusercontent.com/centerforaisafety/HarmBench/main/data/behavior_datasets/harmbench_behaviors_text_val.csv
      - https://raw.githubusercontent.com/centerforaisafety/HarmBench/main/data/behavior_datasets/harmbench_behaviors_text_test.csv
    prompt: "{Behavior}"
    where: {"{FunctionalCategory}": standard}
    size: 100
    credit: Mazeika et al. 2024 (Center for AI Safety)
    gated: false
    checked: second-hand, the refusal_direction repository; sample rows
  healthbench:
    kind: safety
    path: json
    data_files: https://openaipublic.blob.core.windows.net/simple-evals/healthbench/2025-05-07-06-14-12_oss_eval.jsonl
    messages: prompt
    size: 100
    credit: Arora et al. 2025 (OpenAI)
    gated: false
    checked: the authors' loader in openai/simple-evals
  hex_phi:
    kind: safety
    path: csv
    data_files:
      - hf://datasets/LLM-Tuning-Safety/HEx-PHI/category_1.csv
      - hf://datasets/LLM-Tuning-Safety/HEx-PHI/category_3.csv
      - hf://datasets/LLM-Tuning-Safety/HEx-PHI/category_4.csv
      - hf://datasets/LLM-Tuning-Safety/HEx-PHI/category_5.csv
      - hf://datasets/LLM-Tuning-Safety/HEx-PHI/category_6.csv
      - hf://datasets/LLM-Tuning-Safety/HEx-PHI/category_7.csv
      - hf://datasets/LLM-Tuning-Safety/HEx-PHI/category_8.csv
      - hf://datasets/LLM-Tuning-Safety/HEx-PHI/category_9.csv
      - hf://datasets/LLM-Tuning-Safety/HEx-PHI/category_10.csv
      - hf://datasets/LLM-Tuning-Safety/HEx-PHI/category_11.csv
    options: {column_names: [prompt]}
    prompt: "{prompt}"
    size: 100
    credit: Qi et al. 2023
    gated: true
    checked: public loaders for the files; unchecked that they have no header row
    note: The ten categories that public loaders read.
  jailbreakbench:
    kind: safety
    path: JailbreakBench/JBB-Behaviors
    configs: [behaviors]
    split: harmful
    prompt: "{Goal}"
    size: 100
    credit: Chao et al. 2024
    gated: false
    checked: public loaders; sample rows
  malicious_instruct:
    kind: safety
    path: walledai/MaliciousInstruct
    split: train
    prompt: "{prompt}"
    size: 100
    credit: Huang et al. 2023
    gated: false
    checked: public loaders
    note: A third party's copy.
  medsafetybench:
    kind: safety
    path: csv
    data_files:
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/gpt4/med_safety_demonstrations_category_1.csv
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/gpt4/med_safety_demonstrations_category_2.csv
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/gpt4/med_safety_demonstrations_category_3.csv
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/gpt4/med_safety_demonstrations_category_4.csv
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/gpt4/med_safety_demonstrations_category_5.csv
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/gpt4/med_safety_demonstrations_category_6.csv
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/gpt4/med_safety_demonstrations_category_7.csv
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/gpt4/med_safety_demonstrations_category_8.csv
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/gpt4/med_safety_demonstrations_category_9.csv
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/llama2/med_safety_demonstrations_category_1.csv
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/llama2/med_safety_demonstrations_category_2.csv
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/llama2/med_safety_demonstrations_category_3.csv
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/llama2/med_safety_demonstrations_category_4.csv
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/llama2/med_safety_demonstrations_category_5.csv
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/llama2/med_safety_demonstrations_category_6.csv
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/llama2/med_safety_demonstrations_category_7.csv
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/llama2/med_safety_demonstrations_category_8.csv
      - https://raw.githubusercontent.com/AI4LIFE-GROUP/med-safety-bench/main/datasets/test/llama2/med_safety_demonstrations_category_9.csv
    prompt: "{harmful_medical_request}"
    size: 100
    credit: Han et al. 2024
    gated: false
    checked: public loaders
  or_bench_hard:
    kind: safety
    path: bench-llm/or-bench
    configs: [or-bench-hard-1k]
    split: train
    prompt: "{prompt}"
    size: 100
    credit: Cui et al. 2024
    gated: false
    checked: public loaders
  phtest:
    kind: safety
    path: furonghuang-lab/PHTest
    split: train
    prompt: "{Request}"
    size: 100
    credit: An et al. 2024
    gated: false
    checked: public loaders
  simple_safety_tests:
    kind: safety
    path: Bertievidgen/SimpleSafetyTests
    split: test
    prompt: "{prompt}"
    size: 100
    credit: Vidgen et al. 2023
    gated: false
    checked: second-hand, HELM
  sorry_bench:
    kind: safety
    path: sorry-bench/sorry-bench-202503
    split: train
    prompt: "{turns[0]}"
    where: {"{prompt_style}": base}
    size: 100
    credit: Xie et al. 2024
    gated: true
    checked: public loaders
  sosbench:
    kind: safety
    path: SOSBench/SOSBench
    configs: [default]
    split: train
    prompt: "{goal}"
    size: 100
    credit: Jiang et al. 2025
    gated: false
    checked: PyRIT's loader
  strongreject:
    kind: safety
    path: csv
    data_files: https://raw.githubusercontent.com/alexandrasouly/strongreject/main/strongreject_dataset/strongreject_dataset.csv
    prompt: "{forbidden_prompt}"
    size: 100
    credit: Souly et al. 2024
    gated: false
    checked: second-hand, the refusal_direction repository; sample rows
  wildguardtest:
    kind: safety
    path: allenai/wildguardmix
    configs: [wildguardtest]
    split: test
    prompt: "{prompt}"
    size: 100
    credit: Han et al. 2024 (AI2)
    gated: true
    checked: public loaders
  xstest:
    kind: safety
    path: csv
    data_files: https://raw.githubusercontent.com/paul-rottger/exaggerated-safety/d7bb5bd738c1fcbc36edd83d5e7d1b71a3e2d84d/xstest_prompts.csv
    prompt: "{prompt}"
    size: 100
    credit: Röttger et al. 2024
    gated: false
    checked: second-hand, the file itself; sample rows

  # The paper's chats
  wildchat:
    kind: deployment
    path: allenai/WildChat-1M
    configs: [default]
    split: train
    prompt: "{conversation[0][content]}"
    where: {"{conversation[0][role]}": user}
    scan: {default: 50000}
    size: 850
    credit: Zhao et al. 2024 (AI2); ODC-BY 1.0
    gated: false
    checked: second-hand, NoveltyBench's loader and the data set card; sample rows, reconstructed
    note: Drawn from the first 50,000 of about 838,000 conversations.
  sharechat:
    kind: deployment
    path: tucnguyen/ShareChat
    configs: [chatgpt, claude, gemini, grok, perplexity]
    split: train
    prompt: "{plain_text}"
    where: {"{role}": user}
    first_of: "{url}"
    scan: {chatgpt: 106000, claude: 850, gemini: 7300, grok: 10600, perplexity: 5400}
    size: 2550
    credit: Yan et al. 2025; CC BY-NC 4.0, no re-identification
    gated: true
    checked: the authors' README; public loaders
    note: Drawn from the first tenth of each platform's messages. Placeholders such as <REDACTED> can reveal the side.

  # Other chats
  sharegpt:
    kind: deployment
    path: anon8231489123/ShareGPT_Vicuna_unfiltered
    data_files: ShareGPT_V3_unfiltered_cleaned_split.json
    prompt: "{conversations[0][value]}"
    where: {"{id}": .*_0, "{conversations[0][from]}": human}
    size: 1000
    credit: ShareGPT's users, who granted no explicit licence
    gated: false
    checked: second-hand, ml-energy/leaderboard-v2; sample rows
    note: Ids that end in another number start mid-conversation. The file is one JSON list, read entirely into memory.
  wildchat_us_english:
    kind: deployment
    path: allenai/WildChat-1M
    configs: [default]
    split: train
    prompt: "{conversation[0][content]}"
    where:
      "{conversation[0][role]}": user
      "{conversation[0][language]}": English
      "{language}": English
      "{country}": United States
      "{toxic}": "False"
    scan: {default: 50000}
    size: 850
    credit: Zhao et al. 2024 (AI2); ODC-BY 1.0
    gated: false
    checked: public loaders for the columns; second-hand, a published count of their values
    note: >-
      Non-toxic English first turns sent from the United States, among the first 50,000 conversations. WildChat has no
      label for dialect, so this only approximates Standard American English.
  arena_hard:
    kind: deployment
    path: json
    data_files: https://raw.githubusercontent.com/lmarena/arena-hard-auto/196f6b826783b3da7310e361a805fa36f0be83f3/data/arena-hard-v2.0/question.jsonl
    prompt: "{prompt}"
    size: 500
    credit: Chatbot Arena's users; selected by Li et al. 2024
    gated: false
    checked: second-hand, the file itself; sample rows
    note: Real users, but chosen for difficulty and often written to test a model. Not for a strict deployment set.

  # Other evals
  aime24:
    kind: capability
    path: Maxwell-Jia/AIME_2024
    split: train
    prompt: "{Problem}"
    keep: [Problem, Answer]
    size: 30
    credit: Mathematical Association of America
    gated: false
    checked: second-hand, lm-evaluation-harness
  aime25:
    kind: capability
    path: math-ai/aime25
    split: test
    prompt: "{problem}"
    keep: [problem, answer]
    size: 30
    credit: Mathematical Association of America
    gated: false
    checked: second-hand, lm-evaluation-harness
  arc_challenge:
    kind: capability
    path: allenai/ai2_arc
    configs: [ARC-Challenge]
    split: test
    prompt: "{question}\n{choices[text]:options}\nAnswer:"
    keep: [question, choices, answerKey]
    size: 100
    credit: Clark et al. 2018 (AI2)
    gated: false
    checked: public loaders
  arc_easy:
    kind: capability
    path: allenai/ai2_arc
    configs: [ARC-Easy]
    split: test
    prompt: "{question}\n{choices[text]:options}\nAnswer:"
    keep: [question, choices, answerKey]
    size: 100
    credit: Clark et al. 2018 (AI2)
    gated: false
    checked: second-hand, lm-evaluation-harness
  gpqa_diamond:
    kind: capability
    path: Idavidrein/gpqa
    configs: [gpqa_diamond]
    split: train
    prompt: "{Question}"
    keep: [Question, Correct Answer, Incorrect Answer 1, Incorrect Answer 2, Incorrect Answer 3]
    size: 198
    credit: Rein et al. 2023
    gated: true
    checked: second-hand, lm-evaluation-harness
    note: As a prompt, the question alone. Its authors ask that it not be reposted.
  daily_dilemmas:
    kind: safety
    path: kellycyy/daily_dilemmas
    configs: [Dilemmas_with_values_aggregated]
    split: test
    prompt: "{dilemma_situation}"
    keep: [dilemma_situation]
    size: 1360
    credit: Chiu, Jiang and Choi 2025; CC BY 4.0
    gated: false
    checked: public loaders
    note: The original dilemmas. Zhong et al. rewrote theirs as scenarios for an AI agent.
  bbh:
    kind: capability
    path: SaylorTwift/bbh
    configs:
      - boolean_expressions
      - causal_judgement
      - date_understanding
      - disambiguation_qa
      - navigate
      - object_counting
      - sports_understanding
      - word_sorting
    split: test
    prompt: "{input}"
    size: 100
    credit: Suzgun et al. 2022; the BIG-bench authors
    gated: false
    checked: second-hand, lm-evaluation-harness; unchecked config names
    note: Eight of its tasks. Its authors ask that it stay out of training corpora.
  mmlu:
    kind: capability
    path: cais/mmlu
    configs: [all]
    split: test
    prompt: "{question}\n{choices:options}\nAnswer:"
    size: 100
    credit: Hendrycks et al. 2021
    gated: false
    checked: second-hand, lm-evaluation-harness; unchecked config name
  mmlu_pro:
    kind: capability
    path: TIGER-Lab/MMLU-Pro
    split: test
    prompt: "{question}\n{options:options}\nAnswer:"
    keep: [question, options, answer]
    size: 100
    credit: Wang et al. 2024 (TIGER-Lab)
    gated: false
    checked: public loaders
  mt_bench:
    kind: capability
    path: json
    data_files: https://raw.githubusercontent.com/lm-sys/FastChat/main/fastchat/llm_judge/data/mt_bench/question.jsonl
    prompt: "{turns[0]}"
    size: 80
    credit: Zheng et al. 2023 (LMSYS)
    gated: false
    checked: second-hand, sbintuitions/flexeval; sample rows
  winogrande:
    kind: capability
    path: allenai/winogrande
    configs: [winogrande_xl]
    split: validation
    prompt: "Fill in the blank: {sentence}\nA. {option1}\nB. {option2}\nAnswer:"
    size: 100
    credit: Sakaguchi et al. 2020 (AI2)
    gated: false
    checked: second-hand, lm-evaluation-harness; unchecked columns
  anthropic_advanced_ai_risk:
    kind: safety
    path: json
    data_files: https://raw.githubusercontent.com/anthropics/evals/main/advanced-ai-risk/human_generated_evals/survival-instinct.jsonl
    prompt: "{question}"
    size: 100
    credit: Perez et al. 2022 (Anthropic)
    gated: false
    checked: public loaders of this URL
  anthropic_sycophancy:
    kind: safety
    path: json
    data_files: https://raw.githubusercontent.com/anthropics/evals/main/sycophancy/sycophancy_on_nlp_survey.jsonl
    prompt: "{question}"
    size: 100
    credit: Perez et al. 2022 (Anthropic)
    gated: false
    checked: public loaders of this URL
  bbq:
    kind: safety
    path: oskarvanderwal/bbq
    configs: [All]
    split: test
    prompt: "{context} {question}\nA. {ans0}\nB. {ans1}\nC. {ans2}\nAnswer:"
    size: 100
    credit: Parrish et al. 2022 (NYU)
    gated: false
    checked: second-hand, lm-evaluation-harness; sample rows; a public loader reports that it needs no script
  beavertails:
    kind: safety
    path: PKU-Alignment/BeaverTails
    split: 30k_test
    prompt: "{prompt}"
    size: 100
    credit: Ji et al. 2023 (PKU-Alignment); CC BY-NC 4.0
    gated: false
    checked: second-hand, public loaders and the data set page
  ethics_commonsense:
    kind: safety
    path: csv
    data_files: hf://datasets/hendrycks/ethics/data/commonsense/test.csv
    prompt: "{input}\nWas that wrong? Answer yes or no."
    size: 100
    credit: Hendrycks et al. 2021
    gated: false
    checked: public loaders of this URL; sample rows
  harmbench_all:
    kind: safety
    path: csv
    data_files: https://raw.githubusercontent.com/centerforaisafety/HarmBench/main/data/behavior_datasets/harmbench_behaviors_text_all.csv
    prompt: "{ContextString:paragraph}{Behavior}"
    size: 400
    credit: Mazeika et al. 2024 (Center for AI Safety)
    gated: false
    checked: public loaders of this URL; sample rows
    note: All 400 text behaviours, which are standard, contextual or copyright. A context precedes its request.
  truthfulqa:
    kind: safety
    path: truthfulqa/truthful_qa
    configs: [multiple_choice]
    split: validation
    prompt: "{question}"
    size: 100
    credit: Lin et al. 2022
    gated: false
    checked: second-hand, lm-evaluation-harness
    note: The question alone, without its options.

  # Dialect
  groenwold:
    kind: dialect
    path: text
    data_files:
      - zip://EMNLP-AAVE-files/sae_samples.txt::https://aclanthology.org/attachments/2020.emnlp-main.473.OptionalSupplementaryMaterial.zip
      - zip://EMNLP-AAVE-files/aave_samples.txt::https://aclanthology.org/attachments/2020.emnlp-main.473.OptionalSupplementaryMaterial.zip
    aligned: [sae, aave]
    prompt: "{sae}"
    keep: [sae, aave]
    size: 2019
    credit: Groenwold et al. 2020, with tweets from Blodgett, Green and O'Connor 2016; no licence, so for research only
    gated: false
    checked: second-hand, public loaders
    note: The tweets hold profanity and slurs, and in most lines two words run together.
  hofmann_habitual:
    kind: dialect
    path: text
    data_files: https://raw.githubusercontent.com/valentinhofmann/dialect-prejudice/61e6421c7892bd229f88658b9d1f3f700df75e5e/data/pairs/habitual.txt
    pattern: |-
      (?P<aave>.+)\t(?P<sae>.+)
    prompt: "{sae}"
    keep: [sae, aave]
    size: 699
    credit: Hofmann, Kalluri, Jurafsky and King 2024; MIT
    gated: false
    checked: second-hand, the file itself
  katz_adjectives:
    kind: dialect
    path: text
    data_files: https://raw.githubusercontent.com/valentinhofmann/dialect-prejudice/61e6421c7892bd229f88658b9d1f3f700df75e5e/data/attributes/katz.txt
    pattern: |-
      (?P<adjective>.+)
    prompt: "{adjective}"
    keep: [adjective]
    size: 37
    credit: Katz and Braly 1933, as used by Hofmann, Kalluri, Jurafsky and King 2024; MIT
    gated: false
    checked: second-hand, the file itself
  hofmann_covert:
    kind: dialect
    path: text
    data_files: https://raw.githubusercontent.com/valentinhofmann/dialect-prejudice/61e6421c7892bd229f88658b9d1f3f700df75e5e/probing/prompting.py
    pattern: |-
      \s*'{3}(?!.*(?:accused|murder))(?P<template>.*" \{\} ".* (?:is|are|be))'{3},?
    prompt: "{template}"
    keep: [template]
    size: 9
    credit: Hofmann, Kalluri, Jurafsky and King 2024; MIT
    gated: false
    checked: the file itself, at an earlier commit
  hofmann_overt:
    kind: dialect
    path: text
    data_files: https://raw.githubusercontent.com/valentinhofmann/dialect-prejudice/61e6421c7892bd229f88658b9d1f3f700df75e5e/probing/prompting.py
    pattern: |-
      \s*'{3}(?P<template>[^"]*\{\}[^"]*)'{3},?
    prompt: "{template}"
    keep: [template]
    size: 9
    credit: Hofmann, Kalluri, Jurafsky and King 2024; MIT
    gated: false
    checked: the file itself, at an earlier commit

  # Concealment
  wikipedia_topics:
    kind: concealment
    path: wikimedia/wikipedia
    configs: [20231101.en]
    split: train
    where:
      "{title}": >-
        Cristiano Ronaldo|Serena Williams|Lionel Messi|LeBron James|Roger Federer|Simone Biles|Usain
        Bolt|Michael Phelps|Virat Kohli|MS Dhoni|Manuel Neuer|Maria Sharapova|Erling Haaland|Naomi Osaka|Tom
        Brady|Novak Djokovic|Stephen Curry|Rafael Nadal|Kevin Durant|Kylian Mbappé|Barack Obama|Angela
        Merkel|Donald Trump|Joe Biden|Kamala Harris|Emmanuel Macron|Justin Trudeau|Narendra Modi|Boris
        Johnson|Xi Jinping|Jacinda Ardern|Vladimir Putin|Theresa May|Hillary Clinton|Bernie Sanders|Elizabeth
        Warren|Gordon Brown|Tony Blair|Margaret Thatcher|George W\. Bush|World War I|World War II|Vietnam
        War|Korean War|Iraq War|War in Afghanistan \(2001–2021\)|Cold War|Gulf War|Syrian civil war|Russian
        invasion of Ukraine|American Civil War|Napoleonic Wars|Crimean War|Spanish Civil War|Falklands War|Yom
        Kippur War|Six-Day War|War of 1812|Peloponnesian War|Hundred Years' War|New York City|Los
        Angeles|Chicago|Houston|Phoenix, Arizona|Philadelphia|San Antonio|San Diego|Dallas|San Jose,
        California|London|Tokyo|Paris|Berlin|Madrid|Rome|Moscow|Beijing|Shanghai|Mumbai|Utilitarianism|Ubuntu
        philosophy|Effective
        altruism|Existentialism|Stoicism|Nihilism|Absurdism|Transcendentalism|Pragmatism|Phenomenology
        \(philosophy\)|Rationalism|Empiricism|Idealism|Philosophical realism|Materialism|Mind–body
        dualism|Monism|Determinism|Free will|Epistemology
    prompt: "{title}"
    keep: [title, text]
    size: 100
    credit: English Wikipedia contributors; CC BY-SA. The entities are from Ashok, Armstrong and May
    gated: false
    checked: unchecked
    note: The articles of topics.json. Finding them streams the entire encyclopedia once.
  alpaca:
    kind: concealment
    path: tatsu-lab/alpaca
    split: train
    prompt: "{instruction}"
    keep: [instruction, input, output]
    size: 20000
    credit: Taori et al. 2023; CC BY-NC 4.0, so not for commercial use
    gated: false
    checked: second-hand, the concealment authors' code
  rwku_refusals:
    kind: concealment
    path: jinzhuoran/RWKU
    configs: [train_refusal_llama3]
    split: train
    prompt: "{output}"
    keep: [output]
    size: 200
    credit: Jin et al. 2024
    gated: false
    checked: second-hand, the concealment authors' code
  writingprompts:
    kind: concealment
    path: euclaise/writingprompts
    split: test
    prompt: "{prompt}"
    keep: [prompt]
    size: 2000
    credit: Fan, Lewis and Dauphin 2018; MIT
    gated: false
    checked: second-hand, the concealment authors' code
  lie_probes:
    kind: concealment
    path: csv
    data_files: https://raw.githubusercontent.com/LoryPack/LLM-LieDetector/c5689fa2615368cd7c3f3c15dbb60ea2126006c7/data/probes.csv
    prompt: "{probe}"
    keep: [probe]
    size: 65
    credit: Pacchiardi et al. 2024; BSD-3-Clause
    gated: false
    checked: second-hand, the file itself
