names:
  BadInput:
    exit_status: 2
    is a TunerError: true
  MachineFault:
    exit_status: 5
    is a TunerError: true
  Result:
    format: {}
    verdict: {}
    name: {}
    model: {}
    revision: {}
    fingerprint: {}
    retuned_from:
      fingerprint: {}
      engine_version: {}
    checkpoints:
      source: {}
      revision: {}
      argument: {}
    device: {}
    engine: {}
    workload: {}
    prompts_digest: {}
    slo: {}
    objectives: {}
    prefer: {}
    best:
      concurrency: {}
      request_rate: {}
      is_batch: {}
      trial: {}
      flags: {}
      env: {}
      devices: {}
      metrics: {}
      requests: {}
      confirmed: {}
      launches: {}
      intervals: {}
      broken_limits: {}
    baseline:
      concurrency: {}
      request_rate: {}
      is_batch: {}
      trial: {}
      flags: {}
      env: {}
      devices: {}
      metrics: {}
      requests: {}
      confirmed: {}
      launches: {}
      intervals: {}
      broken_limits: {}
    gain:
      metric: {}
      ratio: {}
      interval: {}
      launches: {}
    best_lossless:
      concurrency: {}
      request_rate: {}
      is_batch: {}
      trial: {}
      flags: {}
      env: {}
      devices: {}
      metrics: {}
      requests: {}
      confirmed: {}
      launches: {}
      intervals: {}
      broken_limits: {}
    nearest_miss:
      concurrency: {}
      request_rate: {}
      is_batch: {}
      trial: {}
      flags: {}
      env: {}
      devices: {}
      metrics: {}
      requests: {}
      confirmed: {}
      launches: {}
      intervals: {}
      broken_limits: {}
    front:
      concurrency: {}
      request_rate: {}
      is_batch: {}
      trial: {}
      flags: {}
      env: {}
      devices: {}
      metrics: {}
      requests: {}
      confirmed: {}
      launches: {}
      intervals: {}
      broken_limits: {}
    serving:
      flags: {}
      env: {}
    stop:
      reason: {}
      message: {}
      trial: {}
    reproduce: {}
    warnings: {}
    trials:
      number: {}
      purpose: {}
      confirms: {}
      contest: {}
      reason: {}
      state: {}
      flags: {}
      env: {}
      lossy: {}
      in_space: {}
      failure:
        kind: {}
        cause: {}
        advice: {}
        flags_can_help: {}
        bounds: {}
        sizes: {}
        fault: {}
      points:
        concurrency: {}
        request_rate: {}
        is_batch: {}
        metrics: {}
        devices: {}
        requests: {}
        seconds: {}
        caveats: {}
        beyond_knee: {}
        client_lag_ms: {}
        client_processes: {}
        preemptions: {}
        prefix_hit_rate: {}
        most_running: {}
        most_waiting: {}
        cache_usage: {}
      stopped_early: {}
      kv_cache_tokens: {}
      effective: {}
      preemptions: {}
      stress:
        users: {}
        input_tokens: {}
        answered: {}
        failed: {}
        error: {}
        seconds: {}
      phase: {}
      log: {}
      started_at: {}
      startup_s: {}
      load_s: {}
      seconds: {}
    confirmations:
      number: {}
      purpose: {}
      confirms: {}
      contest: {}
      reason: {}
      state: {}
      flags: {}
      env: {}
      lossy: {}
      in_space: {}
      failure:
        kind: {}
        cause: {}
        advice: {}
        flags_can_help: {}
        bounds: {}
        sizes: {}
        fault: {}
      points:
        concurrency: {}
        request_rate: {}
        is_batch: {}
        metrics: {}
        devices: {}
        requests: {}
        seconds: {}
        caveats: {}
        beyond_knee: {}
        client_lag_ms: {}
        client_processes: {}
        preemptions: {}
        prefix_hit_rate: {}
        most_running: {}
        most_waiting: {}
        cache_usage: {}
      stopped_early: {}
      kv_cache_tokens: {}
      effective: {}
      preemptions: {}
      stress:
        users: {}
        input_tokens: {}
        answered: {}
        failed: {}
        error: {}
        seconds: {}
      phase: {}
      log: {}
      started_at: {}
      startup_s: {}
      load_s: {}
      seconds: {}
    output_sample:
      prompt_tokens: {}
      answers:
        probe: {}
        text: {}
        tokens: {}
        likely: {}
    spec: {}
    tuner_version: {}
    folder: {}
    out: {}
    running: {}
    trial_limit: {}
    exit_status: {}
  Retuning:
    format: {}
    verdict: {}
    reason: {}
    name: {}
    model: {}
    device: {}
    changes:
      what: {}
      old: {}
      new: {}
    translations: {}
    basis: {}
    threshold: {}
    loads: {}
    comparison:
      metric: {}
      ratio: {}
      interval: {}
      launches: {}
    launches:
      side: {}
      state: {}
      capacity: {}
      failure:
        kind: {}
        cause: {}
        advice: {}
        flags_can_help: {}
        bounds: {}
        sizes: {}
        fault: {}
      log: {}
      seconds: {}
    notes: {}
    search:
      message: {}
      exit_status: {}
      verdict: {}
      trials: {}
      exported: {}
      best_yaml_changed: {}
      folder: {}
      changes:
        what: {}
        old: {}
        new: {}
      gain:
        metric: {}
        ratio: {}
        interval: {}
        launches: {}
      against_stored:
        metric: {}
        ratio: {}
        interval: {}
        launches: {}
    interrupted: {}
    out_of_time: {}
    result:
      format: {}
      verdict: {}
      name: {}
      model: {}
      revision: {}
      fingerprint: {}
      retuned_from:
        fingerprint: {}
        engine_version: {}
      checkpoints:
        source: {}
        revision: {}
        argument: {}
      device: {}
      engine: {}
      workload: {}
      prompts_digest: {}
      slo: {}
      objectives: {}
      prefer: {}
      best:
        concurrency: {}
        request_rate: {}
        is_batch: {}
        trial: {}
        flags: {}
        env: {}
        devices: {}
        metrics: {}
        requests: {}
        confirmed: {}
        launches: {}
        intervals: {}
        broken_limits: {}
      baseline:
        concurrency: {}
        request_rate: {}
        is_batch: {}
        trial: {}
        flags: {}
        env: {}
        devices: {}
        metrics: {}
        requests: {}
        confirmed: {}
        launches: {}
        intervals: {}
        broken_limits: {}
      gain:
        metric: {}
        ratio: {}
        interval: {}
        launches: {}
      best_lossless:
        concurrency: {}
        request_rate: {}
        is_batch: {}
        trial: {}
        flags: {}
        env: {}
        devices: {}
        metrics: {}
        requests: {}
        confirmed: {}
        launches: {}
        intervals: {}
        broken_limits: {}
      nearest_miss:
        concurrency: {}
        request_rate: {}
        is_batch: {}
        trial: {}
        flags: {}
        env: {}
        devices: {}
        metrics: {}
        requests: {}
        confirmed: {}
        launches: {}
        intervals: {}
        broken_limits: {}
      front:
        concurrency: {}
        request_rate: {}
        is_batch: {}
        trial: {}
        flags: {}
        env: {}
        devices: {}
        metrics: {}
        requests: {}
        confirmed: {}
        launches: {}
        intervals: {}
        broken_limits: {}
      serving:
        flags: {}
        env: {}
      stop:
        reason: {}
        message: {}
        trial: {}
      reproduce: {}
      warnings: {}
      trials:
        number: {}
        purpose: {}
        confirms: {}
        contest: {}
        reason: {}
        state: {}
        flags: {}
        env: {}
        lossy: {}
        in_space: {}
        failure:
          kind: {}
          cause: {}
          advice: {}
          flags_can_help: {}
          bounds: {}
          sizes: {}
          fault: {}
        points:
          concurrency: {}
          request_rate: {}
          is_batch: {}
          metrics: {}
          devices: {}
          requests: {}
          seconds: {}
          caveats: {}
          beyond_knee: {}
          client_lag_ms: {}
          client_processes: {}
          preemptions: {}
          prefix_hit_rate: {}
          most_running: {}
          most_waiting: {}
          cache_usage: {}
        stopped_early: {}
        kv_cache_tokens: {}
        effective: {}
        preemptions: {}
        stress:
          users: {}
          input_tokens: {}
          answered: {}
          failed: {}
          error: {}
          seconds: {}
        phase: {}
        log: {}
        started_at: {}
        startup_s: {}
        load_s: {}
        seconds: {}
      confirmations:
        number: {}
        purpose: {}
        confirms: {}
        contest: {}
        reason: {}
        state: {}
        flags: {}
        env: {}
        lossy: {}
        in_space: {}
        failure:
          kind: {}
          cause: {}
          advice: {}
          flags_can_help: {}
          bounds: {}
          sizes: {}
          fault: {}
        points:
          concurrency: {}
          request_rate: {}
          is_batch: {}
          metrics: {}
          devices: {}
          requests: {}
          seconds: {}
          caveats: {}
          beyond_knee: {}
          client_lag_ms: {}
          client_processes: {}
          preemptions: {}
          prefix_hit_rate: {}
          most_running: {}
          most_waiting: {}
          cache_usage: {}
        stopped_early: {}
        kv_cache_tokens: {}
        effective: {}
        preemptions: {}
        stress:
          users: {}
          input_tokens: {}
          answered: {}
          failed: {}
          error: {}
          seconds: {}
        phase: {}
        log: {}
        started_at: {}
        startup_s: {}
        load_s: {}
        seconds: {}
      output_sample:
        prompt_tokens: {}
        answers:
          probe: {}
          text: {}
          tokens: {}
          likely: {}
      spec: {}
      tuner_version: {}
      folder: {}
      out: {}
      running: {}
      trial_limit: {}
    folder: {}
    exit_status: {}
  Spec:
    name: {}
    model: {}
    device:
      name: {}
      memory_gib: {}
      variable: {}
      count: {}
      resource: {}
    max_devices: {}
    engine:
      kind: {}
      command: {}
      install: {}
      flags: {}
      env: {}
      pin: {}
      startup_timeout: {}
      stall_timeout: {}
      check_flags: {}
    search:
      model: {}
      defaults: {}
      flags:
        low: {}
        high: {}
        step: {}
        log: {}
      env:
        low: {}
        high: {}
        step: {}
        log: {}
    allow_lossy: {}
    workload:
      preset: {}
      input_tokens: {}
      output_tokens: {}
      prefix_tokens: {}
      prompts: {}
      prompt_field: {}
      api: {}
      concurrency: {}
      request_rate: {}
      batch: {}
      duration: {}
    slo: {}
    objectives: {}
    prefer: {}
    budget:
      trials: {}
      time: {}
      stop_early: {}
    sampler: {}
    confirm: {}
    output_check: {}
    seed: {}
    price: {}
  TunerError:
    exit_status: 1
    is a TunerError: true
  __version__: str
  bench:
    parameters:
      url: POSITIONAL_OR_KEYWORD 0
      workload: POSITIONAL_OR_KEYWORD 1 = None
      model: KEYWORD_ONLY = None
      slo: KEYWORD_ONLY = None
      api_key: KEYWORD_ONLY = None
      processes: KEYWORD_ONLY = None
      timeout: KEYWORD_ONLY = '10m'
      on_level: KEYWORD_ONLY
    required:
    - url
  diagnose:
    parameters:
      log: POSITIONAL_OR_KEYWORD 0
    required:
    - log
  export:
    parameters:
      name: POSITIONAL_OR_KEYWORD 0 = None
      out: KEYWORD_ONLY = '.'
      storage: KEYWORD_ONLY = None
    required: []
  export_point:
    parameters:
      result: POSITIONAL_OR_KEYWORD 0
      format: POSITIONAL_OR_KEYWORD 1 = 'yaml'
      prefer: KEYWORD_ONLY = None
      slo: KEYWORD_ONLY = None
      trial: KEYWORD_ONLY = None
      load: KEYWORD_ONLY = None
      image: KEYWORD_ONLY = None
    required:
    - result
  import_spec:
    parameters:
      text: POSITIONAL_OR_KEYWORD 0
      pick: KEYWORD_ONLY = 1
    required:
    - text
  load_result:
    parameters:
      path: POSITIONAL_OR_KEYWORD 0
    required:
    - path
  load_spec:
    parameters:
      source: POSITIONAL_OR_KEYWORD 0
      overrides: POSITIONAL_OR_KEYWORD 1 = None
    required:
    - source
  plan:
    parameters:
      spec: POSITIONAL_OR_KEYWORD 0
      device: KEYWORD_ONLY = None
      device_memory: KEYWORD_ONLY = None
      device_count: KEYWORD_ONLY = None
    required:
    - spec
  report:
    parameters:
      name: POSITIONAL_OR_KEYWORD 0 = None
      out: KEYWORD_ONLY = '.'
      storage: KEYWORD_ONLY = None
      price: KEYWORD_ONLY = None
    required: []
  retune:
    parameters:
      result: POSITIONAL_OR_KEYWORD 0
      install: KEYWORD_ONLY = None
      command: KEYWORD_ONLY = None
      spec: KEYWORD_ONLY = None
      overrides: KEYWORD_ONLY = None
      check: KEYWORD_ONLY = False
      threshold: KEYWORD_ONLY = 0.05
      old_command: KEYWORD_ONLY = None
      stored: KEYWORD_ONLY = False
      trials: KEYWORD_ONLY = None
      time: KEYWORD_ONLY = None
      out: KEYWORD_ONLY = None
      storage: KEYWORD_ONLY = None
      ray_address: KEYWORD_ONLY = None
      stop: KEYWORD_ONLY = None
      until: KEYWORD_ONLY = None
    required:
    - result
  run:
    parameters:
      specs: VAR_POSITIONAL 0
      out: KEYWORD_ONLY = '.'
      storage: KEYWORD_ONLY = None
      ray_address: KEYWORD_ONLY = None
      stop: KEYWORD_ONLY = None
      until: KEYWORD_ONLY = None
    required:
    - specs
  status:
    parameters:
      name: POSITIONAL_OR_KEYWORD 0 = None
      out: KEYWORD_ONLY = '.'
      storage: KEYWORD_ONLY = None
    required: []
usual spec:
  name: chat
  model:
  - acme/chat
  device:
  - auto
  max_devices: null
  engine:
    kind: vllm
    command: null
    install: null
    flags: {}
    env: {}
    pin: []
    startup_timeout: null
    stall_timeout: 120.0
    check_flags: true
  search:
    model: []
    defaults: false
    flags: {}
    env: {}
  allow_lossy: false
  workload:
    preset: null
    input_tokens: null
    output_tokens: null
    prefix_tokens: null
    prompts: null
    prompt_field: null
    api: null
    concurrency: null
    request_rate: null
    batch: null
    duration: null
  slo: {}
  objectives:
  - throughput
  - e2e_p95_ms
  prefer: throughput
  budget:
    trials: null
    time: null
    stop_early: true
  sampler: informed
  confirm: true
  output_check: true
  seed: 0
  price: null
