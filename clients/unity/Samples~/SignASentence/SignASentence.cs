using Signcast;
using Signcast.Core;
using UnityEngine;

/// <summary>Attach next to a Signcast Avatar component. The server needs --lexicon, with a clip for each gloss.</summary>
[RequireComponent(typeof(SigncastAvatar))]
public sealed class SignASentence : MonoBehaviour
{
    public string[] glosses = { "HELLO", "BYE" };
    public string caption = "Hello, and goodbye";
    public GrammarSpan[] spans = { new GrammarSpan { start = 0, end = 0, brows = 1 } };

    SigncastAvatar avatar;
    string captionText = "", outcomeText = "";

    void Start()
    {
        avatar = GetComponent<SigncastAvatar>();
        avatar.onCaption.AddListener(text => captionText = text);
        avatar.onEnded.AddListener((id, outcome) => outcomeText = outcome);
    }

    void OnGUI()
    {
        GUILayout.Label($"{avatar.State}, {avatar.LatencyMs:0} ms");
        if (GUILayout.Button("Sign") && avatar.enabled) avatar.Play(glosses, caption, spans: spans);
        if (GUILayout.Button("Cancel") && avatar.enabled) avatar.Cancel();
        GUILayout.Label(captionText);
        GUILayout.Label(outcomeText);
    }
}
